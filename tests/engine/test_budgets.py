import pytest
from harness import kill_all, model, sums

CALL = 0.01  # ten output tokens, which is also the worst case


def capped(provider, **options):
    return model(provider, price={"input": 0, "output": 1000}, **{"params": {"max_tokens": 10}} | options)


@pytest.mark.parametrize("concurrency", [1, 64])
def test_a_cap_is_used_up_and_never_exceeded(project, provider, concurrency):
    provider.latency = 0.02
    project.eval(sums(100), targets=[capped(provider)], budget={"usd": 0.3}, concurrency=concurrency)
    for _ in range(2):
        report = project.json("run", code=4)
        assert (report["stop"]["reason"], report["counts"]["pending"], provider.bill().billed) == (
            "budget_usd",
            70,
            30,
        )
    project.eval(budget={"usd": 1})
    assert project.json("run")["experiment"] == report["experiment"]
    assert provider.bill().billed == 100


def test_unused_reservations_are_given_back(project, provider):
    project.eval(sums(100), targets=[capped(provider, params={"max_tokens": 100})], budget={"usd": 0.5})
    project("run", code=4)
    assert provider.bill().billed == 41  # a 42nd call might cost $0.10


def test_doubt_keeps_its_reservation_over_crashes_and_draws(project, provider):
    project.eval(sums(40), targets=[capped(provider)], budget={"usd": 0.45}, concurrency=8)
    for billed in (12, 24):
        provider.hold(after=billed - 8)
        run = project.start("run")
        provider.wait_for(lambda bill, billed=billed: bill.billed == billed)
        kill_all(run)
    provider.heal()
    assert project.counts("run", code=3) == {"passed": 24, "in_doubt": 16}
    assert project.counts("redo", "--yes", code=4) == {"passed": 29, "pending": 11}
    assert provider.bill().billed * CALL == pytest.approx(0.45)


def test_a_cap_that_is_added_later_counts_what_was_spent(project, provider):
    project.eval(sums(10), targets=[capped(provider)])
    project("run")
    project.eval(sums(30), budget={"usd": 0.15})
    assert project.counts("run", code=4)["passed"] == 15


@pytest.mark.parametrize("cap", ["usd", "repay_usd"])
@pytest.mark.parametrize(
    ("options", "needs"), [({"price": None, "params": {"max_tokens": 5}}, "price"), ({}, "max_tokens")]
)
def test_a_cap_that_cannot_be_enforced_is_refused(project, provider, cap, options, needs):
    project.eval(sums(3), targets=[model(provider, **options)], budget={cap: 1})
    assert needs in project("run", code=2).stderr
    assert provider.log == []


def test_repay_buys_again_only_what_it_covers(project, provider):
    tags = dict.fromkeys((0, 10, 20, 30), "[drop-once]")
    project.eval(sums(25, tags), targets=[capped(provider)], budget={"repay_usd": 0.025}, concurrency=2)
    assert project.counts("run", code=3) == {"passed": 24, "in_doubt": 1}
    project.eval(sums(35, tags))
    assert project.counts("run", code=3) == {"passed": 33, "in_doubt": 2}
    assert provider.bill().repeated == 2


@pytest.mark.parametrize("options", [{"retry_safe": True}, {"price": {"input": 0, "output": 0}}])
def test_retry_safe_is_bounded_by_the_attempt_limit(project, provider, options):
    project.eval(
        sums(9, {0: "[drop-once]", 4: "[drop]"}), targets=[model(provider, **options)], max_infra_attempts=3
    )
    assert project.counts("run", code=3) == {"passed": 8, "in_doubt": 1}
    assert provider.bill().repeated == 3


def test_the_wall_clock_is_per_run_and_loses_nothing(project, provider):
    provider.latency = 0.3
    project.eval(sums(100), targets=[model(provider)], budget={"wall_clock": "1s"}, concurrency=2)
    passed = 0
    for _ in range(2):
        report = project.json("run", code=4)
        assert (report["stop"]["reason"], report["counts"]["in_doubt"]) == ("wall_clock", 0)
        assert passed < (passed := report["counts"]["passed"]) == provider.bill().billed


def test_judges_have_their_own_cap(project, provider):
    provider.script = lambda call: '{"verdict": "pass"}' if call.model == "half" else None
    judge = {"judge": capped(provider, name="half") | {"rubric": "Is it right?"}}
    project.eval(sums(10), targets=[model(provider)], graders=[judge], budget={"judge_usd": 0.04})
    report = project.json("run", code=4)
    assert (report["stop"]["reason"], report["counts"]["passed"]) == ("budget_judge_usd", 4)
    assert report["targets"][0]["judge_cost"] == {"usd": 0.04, "unavailable": 0}
    project.eval(budget={"judge_usd": 1})
    assert project.counts("run") == {"passed": 10}
    assert (provider.bill().billed, provider.bill().repeated) == (20, 0)
