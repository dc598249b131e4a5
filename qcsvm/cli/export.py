from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@options.model
@click.option("-o", "--out", type=options.FILE, required=True, help="The ONNX file to write.")
@click.option(
    "--size",
    type=(options.COUNT, options.COUNT),
    metavar="WIDTH HEIGHT",
    help="Of the camera's frames.  [default: that of the training photos]",
)
@click.option(
    "--channels", type=click.Choice([1, 3]), help="Gray or RGB frames.  [default: as trained]"
)
@click.option("--bits", type=click.Choice([8, 16]), help="Of each sample.  [default: as trained]")
@click.option(
    "--check", type=options.EXISTING, metavar="PATH", help="Also compare on these photos."
)
def export(
    model: Path,
    out: Path,
    size: tuple[int, int] | None,
    channels: int | None,
    bits: int | None,
    check: Path | None,
) -> None:
    """Write a model as ONNX, from raw pixels to score and verdict.

    The result is run in onnxruntime. If a verdict flips, nothing is written.
    """
    from itertools import chain

    from qcsvm.base.errors import ConfigError, QcsvmError
    from qcsvm.base.files import write_atomically
    from qcsvm.export import trials
    from qcsvm.export.onnx_model import frame_for, onnx_bytes, verdict_names
    from qcsvm.model.file import read_model, refusing_damage

    if out.exists() and out.samefile(model):
        raise ConfigError(f"{out} is the model itself. Choose another --out.")
    stored = read_model(model, to_predict=False)
    with refusing_damage(model):
        frame = frame_for(stored, size, channels, bits)
        content = onnx_bytes(stored, frame)
    inputs = trials.own_inputs(stored.model, frame)
    if check:
        inputs = chain(inputs, trials.inputs_from(check, stored.model, frame))
    agreement = trials.compare(stored, content, inputs)
    click.echo(
        f"Compared on {agreement.count:,} inputs: the largest score difference is "
        f"{agreement.largest_difference:.1e}, and {len(agreement.flipped):,} verdicts flipped."
    )
    if agreement.flipped:
        raise QcsvmError("\n  ".join([f"{out} is not written:", *agreement.flipped]))
    write_atomically(out, content)
    takes = "features"
    if frame:
        takes = f"{frame.size[0]}×{frame.size[1]}×{frame.channels}, {frame.bits} bits"
    click.echo(f"Wrote {out}. Input: {takes}.", err=True)
    if stored.model.targets.classes:
        verdicts = (f"{n} {name}" for n, name in enumerate(verdict_names(stored.model)))
        click.echo(f"Verdicts: {', '.join(verdicts)}.", err=True)
