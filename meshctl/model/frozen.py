"""The base of every value that is stored or passed between layers."""

import msgspec


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults are left out when stored, so changing one changes the stored format."""
