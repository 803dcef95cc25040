"""The `nextbar` program. Unlike a call of `nextbar.cli.main`, it may hand its command to a warm process."""

from nextbar import cli
from nextbar.cli.harness import MAY_FORK


def main() -> None:
    cli.main(prog_name="nextbar", obj=MAY_FORK)


if __name__ == "__main__":
    main()
