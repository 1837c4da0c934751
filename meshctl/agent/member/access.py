"""With roles, what an agent does for its machine: it has its etcd promoted, and takes renewed certificates."""

import logging
from pathlib import Path

import trio

from meshctl.access.files import SERVER_CERT, settings_in
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.store.settings import StoreSettings

log = logging.getLogger(__name__)


async def keep_access(view: View, settings: StoreSettings) -> None:
    if view.mesh.login is None:
        return
    cert = Path(settings.cert or "")
    await view.bell.until(lambda: view.member in view.doc.grants)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_take_renewals, view, cert)
        if cert.with_name(SERVER_CERT).exists():
            nursery.start_soon(_become_a_voter, view, cert.parent, settings.url)


async def _take_renewals(view: View, cert: Path) -> None:
    taken, retry = 0, Retry("renew its certificates")

    def renewals() -> int:
        return grant.renewals if (grant := view.doc.grants.get(view.member)) else taken

    def is_due() -> bool:
        return renewals() != taken

    while True:
        await view.bell.until(is_due)
        from meshctl.access.renewal import take_renewed  # not at the top: it is large, and rarely needed

        async with retry:
            due = renewals()
            for path in await take_renewed(view.mesh, view.member, cert):
                log.info("%s is renewed", path)
            taken = due


async def _become_a_voter(view: View, directory: Path, url: str) -> None:
    from meshctl.access.servers import managing  # not at the top: other members stay small

    retry = Retry("have its etcd promoted")
    while True:
        async with retry, managing(settings_in(directory, url, as_server=True), view.mesh.mesh) as cluster:
            await cluster.until_promoted(view.member)
            return
