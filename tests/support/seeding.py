"""Puts into a real store what agents would have written."""

from contextlib import asynccontextmanager

import trio

from meshctl.client.overview import follow_overview
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.members import Alive, Member, Report
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.model.spec import Spec
from meshctl.sched.batches import batches
from meshctl.store.connect import open_store
from meshctl.store.interface import Put
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings

GIB = 1 << 30


@asynccontextmanager
async def open_mesh(url, name="default"):
    async with open_store(StoreSettings(url)) as store:
        yield MeshStore(store, name)


async def write(mesh, *records, notes=(), drop=()):
    edit = Edit(await mesh.read()).put(*records).drop(*drop)
    edit.notes += notes
    assert await mesh.commit(edit)


async def write_all(mesh, records):
    empty = Document()
    for batch in batches(Edit(empty).overwrite(record) for record in records):
        await mesh.commit(batch)


async def damage(mesh, key):
    await mesh.store.txn([], [Put(f"/meshctl/{mesh.mesh}/{key}", b"\xc1")])


def on_store(url, action, *arguments, **options):
    async def act():
        async with open_mesh(url) as mesh:
            return await action(mesh, *arguments, **options)

    return trio.run(act)


def seed(url, *records, **options):
    on_store(url, write, *records, **options)


def first_overview(url):
    seen = []

    async def follow(mesh):
        with trio.CancelScope() as scope:
            await follow_overview(mesh, lambda view: (seen.append(view), scope.cancel()), 1)

    on_store(url, follow)
    return seen[0]


def document(*records):
    return Document(Change(record.key, record, 1) for record in records)


def member(name, *, up=True, **fields):
    return [Member(name, f"id-{name}", 4, 8 * GIB, **{"data_dir": f"/nowhere/{name}"} | fields), *[Alive(name)] * up]


def placed(name, holder, **spec):
    program = Program(name, "line", Spec(("true",), **spec))
    reservation = Reservation.of(program.spec)
    return [program, Instance(name, 0, "line", holder, 1, reservation=reservation, has_state=True, active=True)]


def report(holder, name, state="running", **fields):
    return Report(holder, {f"{name}:0": Process(f"{name}:0", "line", 1, 1, state, **{"pid": 412} | fields)})
