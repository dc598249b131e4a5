"""The `chain` command, which runs the stages of SVM training one by one.

Each subcommand only collects its options. `qcsvm.experiment.chain` then does the work.
"""

from typing import Any

import click

from qcsvm.cli import options

# A stage is the name of a subcommand, with the values of its options.
Stage = tuple[str, dict[str, Any]]


class _StageCommand(click.Command):
    """A subcommand of a click chain that accepts options after its argument, as well as before."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(isinstance(parameter, click.Argument) for parameter in self.params):
            lengths = {
                name: 1 if getattr(parameter, "is_flag", False) else 1 + parameter.nargs
                for parameter in self.get_params(ctx)
                for name in parameter.opts
                if name.startswith("-")
            }

            def past_options(index: int) -> int:
                while index < len(args) and args[index].startswith("-"):
                    index += lengths.get(args[index], 1)
                return index

            start = past_options(0)
            end = past_options(start + 1)
            # click stops reading a stage's options at its argument, so the argument is moved last.
            args = args[:start] + args[start + 1 : end] + args[start : start + 1] + args[end:]
        return super().parse_args(ctx, args)


class _Stages(click.Group):
    """A click group whose help lists its subcommands in the order of their definition."""

    command_class = _StageCommand

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _out(what: str) -> Any:
    return click.option("-o", "--out", type=options.FILE, help=f"Write {what} as a .npz file.")


@click.group(cls=_Stages, chain=True)
def chain() -> None:
    """Run the stages of SVM training one by one.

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
@click.option(
    "--size",
    type=(options.COUNT, options.COUNT),
    metavar="WIDTH HEIGHT",
    help="Resize the photos to this many pixels.",
)
@_out("values, labels and paths")
def load(**values: Any) -> Stage:
    """Read labelled photos, each as one vector of pixels."""
    return "load", values


@chain.command()
@_out("values and norm")
def scale(**values: Any) -> Stage:
    """Divide all vectors by their root mean square length."""
    return "scale", values


@chain.command()
@click.option("--threshold", type=float, default=0.1, help="The least Fisher score that is kept.")
@_out("scores and kept columns")
def rank(**values: Any) -> Stage:
    """Keep the pixels that separate the classes, by Fisher score."""
    return "rank", values


@chain.command()
@click.option(
    "--kernel", type=click.Choice(["gaussian", "linear", "polynomial"]), default="gaussian"
)
@click.option("--sigma", type=float, default=0.5, help="The Gaussian's width.")
@click.option("--degree", type=int, default=3, help="The degree of the polynomial kernel.")
@click.option("--offset", type=float, default=1.0, help="The polynomial kernel's constant term.")
@_out("gram")
def gram(**values: Any) -> Stage:
    """Compute the kernel (Gram) matrix of all pairs of photos."""
    return "gram", values


@chain.command()
@click.option(
    "--loss", default="hinge", help="The loss, as in a config: squared_hinge, cubic_hinge, …"
)
@click.option("--u", type=float, help="The exponent of generalized_hinge.")
@click.option("-C", "--C", "C", type=float, default=100.0, help="The weight of the loss.")
@click.option("--class-weight", default="1", help="A defective part's weight, or balanced.")
@click.option("--solver", type=click.Choice(["fast", "interior_point"]), default="fast")
@click.option("--tolerance", type=float, default=1e-6, help="The largest duality gap accepted.")
@click.option("--max-iterations", type=int, default=1000, help="The solver's iteration limit.")
@_out("weights, vectors and gap")
def solve(**values: Any) -> Stage:
    """Fit the SVM, and prove it optimal by its duality gap."""
    return "solve", values


@chain.command()
@click.argument("out", metavar="FILE", type=options.FILE)
def save(**values: Any) -> Stage:
    """Write the trained model to a file."""
    return "save", values
