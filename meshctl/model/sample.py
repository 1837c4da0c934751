"""What a member's sensors read."""

from meshctl.model.copies import DiskFault
from meshctl.model.frozen import Frozen


class Sample(Frozen, frozen=True):
    """The load of everything but the mesh, over one interval. None: no sensor can tell."""

    foreign_cpu: float  # cores
    foreign_mem: int  # bytes of the member's memory that other tenants' use makes unavailable
    psi_cpu: float | None  # share of the interval in which some task, anyone's, waited for a core
    free_disk: int  # bytes, where the data directory is
    gpu_share: float | None = None  # share of the GPU left to guests
    person: bool | None = None
    disk_fault: DiskFault | None = None
