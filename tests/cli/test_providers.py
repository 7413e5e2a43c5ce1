"""The commands that ask a provider themselves."""

MINE = """
from dataclasses import replace
from fleetwarden.providers import vast

def open_account(settings, secrets, clock):
    return replace(vast.open_account(settings, secrets, clock), name="mine", searches="my own cloud")
"""


def test_check_and_offers_ask_each_provider(terminal):
    terminal.simulate()
    terminal.edit('# providers = ["vast"]', 'providers = ["vast", "RunPod"]')
    assert "RUNPOD_API_KEY is not set" in terminal.run("offers", code=2).stderr
    terminal.env["RUNPOD_API_KEY"] = "simulated-key"
    checks = {each["name"]: each for each in terminal.json("check")["checks"]}
    assert checks["vast.ai"]["ok"] and "no watcher" in checks["RunPod"]["warnings"][0]
    offers = terminal.json("offers", "--limit", "100")["offers"]
    assert {each["provider"] for each in offers} == {"vast", "runpod"}
    assert [each["cost_per_job"] for each in offers] == sorted(each["cost_per_job"] for each in offers)


def test_another_package_can_add_a_provider(terminal):
    instance = terminal.simulate()["instances"][0]
    terminal.edit('# providers = ["vast"]', 'providers = ["mine"]')
    assert "There are: vast, runpod." in terminal.run("offers", code=2).stderr
    info = terminal.folder / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fleetwarden.providers]\nmine = mine:open_account\n")
    (terminal.folder / "mine.py").write_text(MINE)
    terminal.env["PYTHONPATH"] = str(terminal.folder)
    assert "Searched: my own cloud" in terminal.run("offers").stdout
    assert "entrypoint starting" in terminal.run("logs", instance).stdout
