"""Models that predict how observations change under actions."""

import pfp.policies  # noqa: F401  # It imports Composer without its signal handlers.
