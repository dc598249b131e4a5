"""The paper's stages as a click chain. Each stage only collects its options."""

from typing import Any

import click

from qcsvm.cli import options

Stage = tuple[str, dict[str, Any]]


class _StageCommand(click.Command):
    """click's chains take a stage's options only before its argument; this takes them after too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(isinstance(each, click.Argument) for each in self.params):
            lengths = {
                name: 1 if getattr(each, "is_flag", False) else 1 + each.nargs
                for each in self.get_params(ctx)
                for name in each.opts
                if name.startswith("-")
            }

            def past_options(place: int) -> int:
                while place < len(args) and args[place].startswith("-"):
                    place += lengths.get(args[place], 1)
                return place

            start = past_options(0)
            end = past_options(start + 1)
            args = args[:start] + args[start + 1 : end] + args[start : start + 1] + args[end:]
        return super().parse_args(ctx, args)


class _Stages(click.Group):
    command_class = _StageCommand

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _out(what: str) -> Any:
    return click.option("-o", "--out", type=options.FILE, help=f"Write {what} as a .npz file.")


@click.group(cls=_Stages, chain=True)
def chain() -> None:
    """Run the paper's stages one by one.

    \b
      qcsvm chain load photos/ scale rank gram --sigma 0.5 solve --C 100 save model.qcsvm

    `scale` and `rank` may be left out. There is no cross-validation; `run` does that.
    """


@chain.result_callback()
def _run_stages(stages: list[Stage]) -> None:
    from qcsvm.experiment.chain import run_chain

    for line in run_chain(stages):
        click.echo(line)


@chain.command()
@click.argument("path", metavar="DATA", type=options.EXISTING)
@options.good
@options.include
@click.option("--size", type=(options.COUNT, options.COUNT), metavar="WIDTH HEIGHT", help="Resize.")
@_out("values, labels and paths")
def load(**values: Any) -> Stage:
    """Read labelled photos as row-major vectors."""
    return "load", values


@chain.command()
@_out("values and norm")
def scale(**values: Any) -> Stage:
    """Divide by the root of the mean squared norm."""
    return "scale", values


@chain.command()
@click.option("--threshold", type=float, default=0.1, help="The least Fisher score that is kept.")
@_out("scores and kept columns")
def rank(**values: Any) -> Stage:
    """Keep the pixels with a high Fisher score."""
    return "rank", values


@chain.command()
@click.option(
    "--kernel", type=click.Choice(["gaussian", "linear", "polynomial"]), default="gaussian"
)
@click.option("--sigma", type=float, default=0.5, help="The Gaussian's width.")
@click.option("--degree", type=int, default=3, help="Of the polynomial kernel.")
@click.option("--offset", type=float, default=1.0, help="Of the polynomial kernel.")
@_out("gram")
def gram(**values: Any) -> Stage:
    """Compute the Gram matrix."""
    return "gram", values


@chain.command()
@click.option("--loss", default="hinge", help="As in a config: squared_hinge, cubic_hinge, …")
@click.option("--u", type=float, help="The exponent of generalized_hinge.")
@click.option("-C", "--C", "C", type=float, default=100.0, help="The weight of the loss.")
@click.option("--class-weight", default="1", help="A defective part's weight, or balanced.")
@click.option("--solver", type=click.Choice(["fast", "interior_point"]), default="fast")
@click.option("--tolerance", type=float, default=1e-6, help="The duality gap that certifies.")
@click.option("--max-iterations", type=int, default=1000, help="The bound on the effort.")
@_out("weights, vectors and gap")
def solve(**values: Any) -> Stage:
    """Fit the SVM, and certify the fit."""
    return "solve", values


@chain.command()
@click.argument("out", metavar="FILE", type=options.FILE)
def save(**values: Any) -> Stage:
    """Write the model file."""
    return "save", values
