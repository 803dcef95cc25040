from nextbar.cli import main
from nextbar.cli.harness import MAY_FORK

if __name__ == "__main__":
    main(prog_name="nextbar", obj=MAY_FORK)
