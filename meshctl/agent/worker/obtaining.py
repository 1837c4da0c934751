"""The images that this member has at hand for its instances' next starts."""

from collections.abc import Callable

import trio

from meshctl.base.bell import Bell
from meshctl.model.errors import MeshError
from meshctl.model.process import Image
from meshctl.runtime.interface import Keeper
from meshctl.sched.worker.actions import ObtainImage

# A registry counts the tries.
RETRY_S = 15.0


class Obtainer:
    def __init__(self, keeper: Keeper, bell: Bell) -> None:
        self.at_hand: dict[str, tuple[ObtainImage, Image]] = {}  # by instance
        self._failed: dict[str, tuple[ObtainImage, float]] = {}
        self._keeper, self._bell = keeper, bell

    async def obtain(self, action: ObtainImage, on_progress: Callable[[], None] = lambda: None) -> Image:
        image = await self._keeper.obtain_image(action.image, on_progress)
        if action.needs_state_path and image.volumes:
            cause = f"{image.name} keeps data in {', '.join(image.volumes)}, which would be lost at each stop"
            raise MeshError(f"{cause}; set state_path to the place that is to be kept")
        self.at_hand[action.id] = action, image
        self._bell.ring()
        return image

    async def obtain_patiently(self, action: ObtainImage) -> None:
        tried, at = self._failed.pop(action.id, (None, 0.0))
        if tried == action:
            await trio.sleep_until(at + RETRY_S)
        try:
            await self.obtain(action)
        except MeshError:
            self._failed[action.id] = action, trio.current_time()
            raise

    def use_up(self, id: str) -> None:
        """By its next start, someone may have deleted the image."""
        self.at_hand.pop(id, None)
