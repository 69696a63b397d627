"""Each job's module adds its command to `main` when it is imported."""

import saltus.discovery.command
import saltus.jumps.command
import saltus.regimes.command
import saltus.survey.command  # noqa: F401
from saltus.command import main

if __name__ == "__main__":
    main(prog_name="saltus")
