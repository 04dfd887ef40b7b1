"""`completion`: the script that makes Tab work in a shell."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from skerry_cli import output

SHELLS: dict[str, type[ShellComplete]] = {
    "bash": BashComplete,
    "zsh": ZshComplete,
    "fish": FishComplete,
}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS), case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for Tab completion in a shell.

    \b
    ~/.bashrc:                   eval "$(skerry completion bash)"
    ~/.zshrc, after compinit:    eval "$(skerry completion zsh)"
    ~/.config/fish/config.fish:  skerry completion fish | source
    """
    script = SHELLS[shell](ctx.find_root().command, {}, "skerry", "_SKERRY_COMPLETE").source()
    output.show(script.splitlines())
