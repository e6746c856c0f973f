"""Background responses and stored completions."""

import pytest
from backoffice import error
from harness import sums

BACKGROUND = {"delivery": "background", "api": "responses"}
STORE = {"delivery": "direct", "store": True}


@pytest.mark.parametrize("how", [True, "now"])
def test_background_responses_outlast_the_run(vendor, write, engine, how):
    vendor.office.held = True
    write("openai", 6, BACKGROUND, concurrency=1)
    assert engine(leave=how) == {"pending": 6}
    vendor.office.held = False
    vendor.mishaps["retrieve"] = ["drop", "500", "garbled"]
    write("openai", 6, BACKGROUND | {"delivery": "direct" if how == "now" else "background"})
    assert (engine(), vendor.bill().billed) == ({"passed": 6}, 6)
    assert engine.report["targets"][0]["cost"]["usd"] == pytest.approx(6 * 0.00012)


def test_a_lost_id_or_a_failed_response_is_in_doubt(vendor, write, engine):
    write("openai", sums(4, {0: "[drop]", 1: "[failed]", 2: "[429-once]"}), BACKGROUND)
    vendor.retry_after = 0
    assert (engine(), vendor.bill().repeated) == ({"passed": 2, "in_doubt": 2}, 0)


def test_a_failing_poll_stops_the_run_and_a_dropped_response_is_in_doubt(vendor, write, engine):
    write("openai", 1, BACKGROUND | {"poll": 0.01})
    vendor.always["retrieve"] = "500"
    assert (engine(), engine.stop) == ({"pending": 1}, "unreachable")
    vendor.always["retrieve"] = error(404, "not_found")
    assert engine() == {"in_doubt": 1}
    vendor.always.clear()
    assert (engine("recover"), vendor.bill().billed) == ({"passed": 1}, 1)


@pytest.mark.parametrize(
    "options", [STORE, {"delivery": "direct", "params": {"store": True, "metadata": {"a": "b"}}}]
)
def test_a_lost_completion_is_fetched_from_the_store(vendor, write, engine, options):
    write("openai", sums(4, {0: "[drop]", 1: "[cut]", 2: "[504]"}), options)
    assert (engine(), vendor.bill().billed) == ({"passed": 4}, 4)
    assert ("a" in vendor.log[0].body["metadata"]) == ("params" in options)


def test_another_copys_completion_is_not_taken(project, vendor, write, engine):
    write("openai", sums(1, {0: "[drop]"}), STORE)
    engine()
    (project.folder / ".onceval").rename(project.folder / "other")
    vendor.always["search"] = vendor.office.handle("search", "/v1/chat/completions", {}, b"")  # unfiltered
    assert engine() == {"in_doubt": 1}
    vendor.always["search"] = error(403, "no_scope")
    assert engine("recover") == {"in_doubt": 1}
    vendor.always.clear()
    assert (engine("recover"), vendor.bill().billed) == ({"passed": 1}, 2)


def test_delivery_is_no_part_of_an_identity(vendor, write, engine):
    experiments = set()
    for options in ({"delivery": "direct"}, STORE, {"batch_size": 7, "poll": "5m"}):
        write("openai", 2, options)
        engine()
        experiments.add(engine.report["experiment"])
    assert (len(experiments), vendor.bill().billed) == (1, 2)
