from tests import toy
from tests.processes import wait_for


def test_noised_compressed_fragments_through_two_real_shufflers(site):
    publisher = site.output("publisher")
    options = ("--publisher", publisher, "--port", 0)
    shufflers = [site.start("shuffler", "shuffler", "--state", site.folder / name, *options) for name in "ab"]
    for shuffler in shufflers:
        shuffler.wait_for_log("edgefed:")
    lines = ",".join(shuffler.log.split()[0] for shuffler in shufflers)

    plan = toy.plan(hidden=3000, cohort=3, rounds=50, epsilon=8, participations=3, upload_bits=4)
    site.serve(plan, "--set", "aggregation=fragments", "--set", f"shufflers={lines}")
    invite = site.invite()
    devices = [site.join(invite, number) for number in range(3)]
    assert [device.wait(120) for device in devices] == [0, 0, 0]

    status = wait_for(lambda: (status := site.status())["activity"].startswith("finished") and status)
    assert "budget is spent" in status["activity"] and "budget is spent" in devices[0].log
    assert status["round"] == 3 and 7.99 < status["epsilon"] <= 8
    assert status["last_round"]["upload_bytes"] <= plan.model.size("shared") / 2
    assert [shuffler.log.count("fragments of 3 devices") for shuffler in shufflers] == [3, 3]


def test_a_round_is_abandoned_while_its_shuffler_is_down(site):
    options = ("--state", site.folder / "a", "--publisher", site.output("publisher"), "--port", 0)
    shuffler = site.start("shuffler", "shuffler", *options)
    shuffler.wait_for_log("edgefed:")
    shuffler.destroy()
    server = site.serve(toy.plan(cohort=3, aggregation="fragments", shufflers=[shuffler.log.split()[0]]))
    invite = site.invite()
    for number in range(3):
        site.join(invite, number)
    server.wait_for_log("shuffler 1 gave no sum")
    assert site.status()["round"] == 0
