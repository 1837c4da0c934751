"""The base of every value that is stored or passed between layers."""

from typing import ClassVar

import msgspec


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults are left out when stored, so changing one changes the stored format."""

    # The fields that tell one such value from another that takes its place in a record.
    IDENTITY: ClassVar[tuple[str, ...]] = ()
