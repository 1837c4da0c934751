"""TLS, client certificates, passwords, and what gRPC must not take from or leave in the environment."""

import datetime
import ipaddress
import os
import ssl
import subprocess
import sys

import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from meshctl.client.checks.examine import examine
from meshctl.model.errors import BadInput, MeshError, StoreUnreachable
from meshctl.store.connect import open_store
from meshctl.store.etcd.rpc import grpc, rpc
from meshctl.store.settings import StoreSettings
from tests.support.etcd import EtcdCluster, require_etcd, reserve_port
from tests.support.mesh import Mesh
from tests.support.store import Mirror, put


def issue(directory, name, issuer=None):
    """Write NAME.pem and NAME.key: a CA, or else a certificate for 127.0.0.1."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signing_key = issuer or (subject, key)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(signer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(signing_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (directory / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / f"{name}.key").write_bytes(private)
    return subject, key


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pki")
    authority = issue(directory, "ca")
    issue(directory, "server", authority)
    issue(directory, "client", authority)
    issue(directory, "stranger", issue(directory, "other-ca"))
    return directory


@pytest.fixture(scope="module")
def tls_url(pki):
    require_etcd()
    with EtcdCluster(pki / "etcd", tls=(pki / "server.pem", pki / "server.key"), client_ca=pki / "ca.pem") as cluster:
        yield cluster.url


def tls_settings(url, pki, **changes):
    files = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"} | changes
    return StoreSettings(url, **{option: pki / name for option, name in files.items() if name})


async def refusal(settings):
    with pytest.raises(MeshError) as caught:
        async with open_store(settings) as store:
            await put(store, "/mesh/a")
    assert not isinstance(caught.value, StoreUnreachable), caught.value
    return caught.value


async def test_doctor_sees_etcds_certificate_under_the_strict_checks_of_python_3_13(tls_url, pki, monkeypatch):
    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    diagnosis = await examine(tls_settings(tls_url, pki), "default")
    assert [each for each in diagnosis.findings if "127.0.0.1" in each.text and "expires on" in each.text]


def test_agents_and_commands_work_over_tls(tls_url, pki, tmp_path):
    with Mesh(tls_url, tmp_path, ca=pki / "ca.pem", cert=pki / "client.pem", key=pki / "client.key") as mesh:
        mesh.apply()
        mesh.start("a", "b")
        mesh.apply(on="a", nap={"command": ["sleep", "600"]})
        mesh.run("move", "nap", "b", "--wait")
        assert mesh.status()["programs"]["nap"]["instances"][0]["member"] == "b"


async def test_tls_with_a_client_certificate(tls_url, pki):
    async with open_store(tls_settings(tls_url, pki)) as store, store.follow("a", "z") as updates:
        await put(store, "a")
        await Mirror(updates).until({"a": b"value"})
        assert await store.refresh(await store.grant(60))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ca": "other-ca.pem"}, "does not verify against"),
        ({"ca": None}, "the system's CAs"),
        ({"cert": None, "key": None}, "needs a client certificate"),
        ({"cert": "stranger.pem", "key": "stranger.key"}, "rejects the client certificate"),
    ],
)
async def test_a_failed_handshake_names_its_cause(tls_url, pki, changes, cause):
    assert cause in str(await refusal(tls_settings(tls_url, pki, **changes)))


async def test_a_certificate_for_another_name_is_refused(tls_url, pki):
    assert "mismatch" in str(await refusal(tls_settings(tls_url.replace("127.0.0.1", "localhost"), pki)))


@pytest.mark.parametrize(
    ("changes", "cause"), [({"ca": "ca.key"}, "not a certificate"), ({"key": "ca.key"}, "matching")]
)
async def test_wrong_files_are_bad_input(tls_url, pki, changes, cause):
    error = await refusal(tls_settings(tls_url, pki, **changes))
    assert isinstance(error, BadInput)
    assert cause in str(error)


async def test_tls_never_falls_back_to_plaintext(etcd_url, pki, monkeypatch):
    monkeypatch.setattr("meshctl.store.etcd.client.DEADLINE_S", 1)
    with pytest.raises(MeshError, match="TLS"):
        async with open_store(tls_settings(etcd_url.replace("etcd://", "etcds://"), pki)) as store:
            await store.range("a", "z")


async def test_plaintext_to_a_tls_port_suggests_tls(tls_url, monkeypatch):
    monkeypatch.setattr("meshctl.store.etcd.client.DEADLINE_S", 1)
    with pytest.raises(StoreUnreachable, match="use etcds://"):
        async with open_store(StoreSettings(tls_url.replace("etcds://", "etcd://"))) as store:
            await store.range("a", "z")


@pytest.fixture(scope="module")
def password_url(tmp_path_factory):
    require_etcd()
    flags = ["--auth-token-ttl=1", "--bcrypt-cost=4"]
    with (
        EtcdCluster(tmp_path_factory.mktemp("auth"), flags=flags) as cluster,
        grpc.insecure_channel(cluster.endpoints[0], [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        auth = rpc.AuthStub(channel)
        for name in ("root", "mesh"):
            auth.UserAdd(rpc.AuthUserAddRequest(name=name, password="secret"), timeout=30)
            auth.RoleAdd(rpc.AuthRoleAddRequest(name=name), timeout=30)
            auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=name, role=name), timeout=30)
        permission = {"permType": "READWRITE", "key": b"/mesh/", "range_end": b"/mesh0"}
        auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name="mesh", perm=permission), timeout=30)
        auth.AuthEnable(rpc.AuthEnableRequest(), timeout=30)
        yield cluster.url


async def test_an_expired_token_is_renewed(password_url):
    settings = StoreSettings(password_url, user="mesh", password="secret")
    async with open_store(settings) as store, store.follow("/mesh/", "/mesh0") as updates:
        mirror = Mirror(updates)
        await mirror.until({})
        first_token = store._client._token
        with trio.fail_after(30):
            while store._client._token == first_token:
                await trio.sleep(2.2)  # any use would keep the token alive
                await put(store, "/mesh/a")
        await mirror.until({"/mesh/a": b"value"})
        with pytest.raises(MeshError, match="no permission"):
            await put(store, "/elsewhere")


async def test_bad_logins_name_their_cause(password_url):
    wrong = StoreSettings(password_url, user="mesh", password="guess")
    assert "user or password is wrong" in str(await refusal(wrong))
    assert "needs a user and password" in str(await refusal(StoreSettings(password_url)))
    with pytest.raises(MeshError, match="user or password is wrong"):
        async with open_store(wrong) as store, store.follow("/mesh/", "/mesh0") as updates:
            await Mirror(updates).step()


async def test_a_password_works_before_etcd_asks_for_one(etcd_url):
    async with open_store(StoreSettings(etcd_url, user="mesh", password="secret")) as store:
        assert await store.refresh(await store.grant(60))


QUIET = """
import os, sys, trio
from meshctl.model.errors import MeshError
from meshctl.store.connect import open_store
from meshctl.store.settings import StoreSettings

async def main():
    for url in sys.argv[1:]:
        try:
            async with open_store(StoreSettings(url)) as store, store.follow("a", "z") as updates:
                print((await anext(updates)).complete)
        except MeshError:
            print("refused")
    print("GRPC_VERBOSITY" in os.environ)

trio.run(main)
"""


def test_grpc_is_silent_and_ignores_proxies(etcd_url, tls_url):
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment.pop("GRPC_VERBOSITY", None)
    with reserve_port() as closed:
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment |= dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), proxy)
        command = [sys.executable, "-c", QUIET, etcd_url, tls_url]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (result.stdout.split(), result.stderr, result.returncode) == (["True", "refused", "False"], "", 0)
