"""Real HAProxy and real OpenSSH tunnels, to stand-in servers."""

import asyncio
import ssl
import subprocess
from dataclasses import replace

import httpx
import pytest

from tests.gateway.rig import KEY, Server, until

pytestmark = pytest.mark.slow


async def raw(rig, text):
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(text.encode())
    try:
        return (await reader.read()).decode()
    finally:
        writer.close()


async def test_bad_clients_get_clear_answers_and_disturb_no_stream(rig):
    (server,) = await rig.start(1, max_body_mb=4)

    async def endless():
        for _ in range(48):
            yield b"x" * 2**16

    async with rig.client.stream("POST", "/stream") as stream:
        lines = stream.aiter_lines()
        assert await anext(lines) == "first"  # before the server has finished, so nothing is buffered
        slow = asyncio.create_task(raw(rig, "POST / HTTP/1.1\r\nHost: x\r\n"))
        for wrong in (f"Bearer {KEY}x", KEY, "Bearer", "Basic abc"):
            refused = await rig.client.get("/", headers={"Authorization": wrong})
            assert refused.status_code == 401 and "key" in refused.json()["error"]["message"]
        for content in (b"x" * (2**22 + 1), b"x" * 2**24, endless()):
            refused = await rig.client.post("/", content=content)
            assert refused.status_code == 413 and " MB" in refused.json()["error"]["message"]
        assert (await rig.client.post("/", content=b"x" * 2**22)).text == str(2**22)
        assert "400" in await raw(rig, "nonsense\r\n\r\n")
        assert "408" in await slow and "complete request in time" in await slow
        server.release.set()
        assert await anext(lines) == "last"
    report = await rig.reports(lambda report: report.traffic.requests >= 2)
    assert (report.traffic.requests, report.workers[1].errors_last_hour, len(server.requests)) == (2, 0, 2)


async def test_the_key_reaches_no_host_and_no_file_and_neither_does_a_body(rig, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "the-server's-own %s $HOME")
    (server,) = await rig.start(1, workload={"secret_env": ["VLLM_API_KEY"]})
    headers = {"X-Api-Key": KEY, "Api-Key": KEY, "Cookie": f"key={KEY}"}
    assert (await rig.client.post("/private-path", content="private-body", headers=headers)).is_success
    assert KEY not in str(server.requests[0].raw_headers)
    assert server.requests[0].headers["Authorization"] == "Bearer the-server's-own %s $HOME"
    await rig.reports(lambda report: report.traffic.requests)
    rig.process.terminate()
    written = await rig.process.stdout.read() + b"".join(f.read_bytes() for f in rig.folder.path.iterdir())
    assert KEY.encode() not in written and b"private-" not in written
    assert rig.folder.path.stat().st_mode & 0o077 == 0


async def test_requests_go_by_speed_and_a_cordoned_instance_finishes_its_own(rig):
    fast, slow = await rig.start(2)
    rig.route(1, replace(fast.route, rate=300.0))
    await rig.add(3)
    rig.route(3, replace(rig.routes[3], accepting=False))
    await rig.reports(lambda report: 3 in report.workers and report.workers[3].cordoned)
    held = []
    for count in range(1, 13):
        held.append(rig.send("/hold"))
        await until(lambda count=count: len(fast.requests) + len(slow.requests) == count)
    assert (len(fast.requests), len(slow.requests)) == (9, 3)

    rig.route(1, replace(fast.route, accepting=False))
    report = await rig.reports(lambda report: report.workers[1].cordoned)
    assert (report.workers[1].held, report.workers[2].held) == (9, 3)
    assert {(await rig.client.get("/")).headers["X-Fleetwarden-Instance"] for _ in range(5)} == {"2"}
    fast.release.set(), slow.release.set()
    assert all(reply.is_success for reply in await asyncio.gather(*held))


async def test_an_unanswered_request_moves_on_and_a_broken_tunnel_is_opened_again(rig):
    (first,) = await rig.start(1)
    held = rig.send("/hold", content=b"x" * 1_000_000)
    await until(lambda: first.requests)
    second = await rig.add(2)
    await rig.reports(lambda report: 2 in report.workers)
    second.release.set()
    first.cut()
    assert ((await held).text, (await held).headers["X-Fleetwarden-Instance"]) == ("1000000", "2")

    rig.route(2, None)
    report = await rig.reports(lambda report: first.connections and set(report.workers) == {1})
    assert report.workers[1].errors_last_hour == 1
    while not (await rig.client.get("/")).is_success:
        pass


async def test_errors_count_against_an_instance_only_if_the_request_was_sound(rig):
    good, bad = await rig.start(2)
    for _ in range(6):
        statuses = [(await rig.client.get(path)).status_code for path in ("/", "/bad", "/missing")]
        assert statuses == [200, 500, 404]
    report = await rig.reports(lambda report: report.traffic.requests == 18)
    assert [each.errors_last_hour for each in report.workers.values()] == [0, 0]

    rig.process.terminate()
    await rig.process.wait()
    await rig.start()  # from the list that was left
    await rig.reports(lambda report: len(report.workers) == 2)
    bad.status = 500
    assert all([(await rig.client.get("/")).is_success for _ in range(6)])
    report = await rig.reports(lambda r: r.traffic.requests == 6 and r.workers[2].errors_last_hour >= 3)
    assert (report.workers[1].completed_last_hour, report.workers[1].errors_last_hour) == (6, 0)

    async with rig.client.stream("POST", "/stream") as stream:
        good.cut(), bad.cut()
        with pytest.raises(httpx.TransportError):
            await stream.aread()
    assert (await rig.reports(lambda report: report.traffic.requests == 7)).traffic.errors == 1


async def test_with_none_ready_a_request_waits_and_is_then_turned_away_and_counted(rig):
    await rig.start(wait="8s")
    stranger = Server()
    await stranger.start(rig.exits, rig.public_key)
    rig.route(7, replace(stranger.route, host_key="SHA256:another"))
    refused = await rig.client.post("/", content="x")
    assert refused.status_code == 503 and int(refused.headers["Retry-After"]) > 0
    assert "No instance is ready" in refused.json()["error"]["message"] and not stranger.requests
    await rig.reports(lambda report: report.traffic.turned_away == 1)

    await rig.add(1)
    rig.route(1, replace(rig.routes[1], accepting=False))
    await rig.reports(lambda report: 1 in report.workers)
    waiting = rig.send("/")
    await rig.reports(lambda report: report.waiting == 1)
    rig.route(1, replace(rig.routes[1], accepting=True))
    assert (await waiting).is_success


async def test_it_serves_tls(rig):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt"
    name = ("-subj", "/CN=x", "-addext", "subjectAltName=IP:127.0.0.1")
    subprocess.run([*make.split(), *name], cwd=rig.path, check=True, capture_output=True)
    await rig.start(1, certificate="tls.crt", certificate_key="tls.key")
    trust = ssl.create_default_context(cafile=rig.path / "tls.crt")
    async with httpx.AsyncClient(verify=trust, headers=rig.client.headers, trust_env=False) as client:
        assert (await client.get(f"https://127.0.0.1:{rig.port}/", timeout=60)).is_success


async def test_a_stop_finishes_the_requests_in_hand_and_a_kill_leaves_nothing(rig):
    (server,) = await rig.start(1)
    second = await rig.command("gateway")
    assert b"runs already" in await second.stdout.read() and await second.wait() == 2
    held, old = rig.send("/hold"), rig.process
    await until(lambda: server.requests)
    assert await (await rig.command("gateway", "--stop")).wait() == 0
    await rig.start()
    server.release.set()
    assert (await held).is_success and await old.wait() == 0

    rig.process.kill()
    await until(lambda: not rig.is_listening() and all(each.is_closed() for each in server.connections))
