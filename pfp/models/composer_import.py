"""Import this before Composer, which then leaves the process's signal handlers alone."""

from pfp.core.composer_import import import_composer

import_composer()
