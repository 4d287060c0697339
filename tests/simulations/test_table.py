"""Trial tables whose cues are example images."""

import gc
import re
import weakref
from pathlib import Path

import pytest
from sweep_fixtures import BASE_CONFIG, read_csv_rows, record_calls

from visattn import Cortex, VisattnError, from_example, search_table, sweep
from visattn.model import engine_cache
from visattn.simulations import row_searcher, table
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import render_view


@pytest.fixture
def write_rows(sweep_directory):
    """Write the examples box.png and tape.png, and return a function that writes trials.csv."""
    for name in ("box", "tape"):
        write_png(render_view(name, 12).left, f"{name}.png")
    return lambda *lines: Path("trials.csv").write_text("\n".join(lines))


def test_rows_mix_names_and_examples(write_rows, cortex, memory, monkeypatch):
    rows = [
        ("left.png", "tape.png", "", ""),
        ("left.png", "", "box", ""),
        ("left.png", "box.png", "new box", "tape"),
        ("other.png", "tape.png", "", ""),
        ("left.png", "tape.png", "tape", ""),
    ]
    write_rows("left,Example,target,ignore", *map(",".join, rows))
    learn_calls = record_calls(monkeypatch, row_searcher, "from_example")
    saccades = search_table(cortex, "trials.csv", "results.csv")
    assert len(learn_calls) == 3
    for saccade, (left, example, target, ignore) in zip(saccades, rows, strict=True):
        model = Cortex(from_example(example, target or None, memory=memory)) if example else cortex
        name = model.memory.objects[-1] if example else target
        assert saccade == model.saccade(model.look(left), target=name, ignore=ignore or None)
    assert [row["Example"] for row in read_csv_rows("results.csv")] == [row[1] for row in rows]
    assert cortex.memory is memory


@pytest.mark.parametrize("options", [{}, {"spiking": True}, {"engine": "brian"}])
def test_examples_of_equal_shape_share_one_circuit(write_rows, memory, monkeypatch, options):
    write_rows("left,example,target", "left.png,box.png,a", "left.png,tape.png,b")
    base_memory = memory.only(["bottle"])
    expected = []
    for example, name in (("box.png", "a"), ("tape.png", "b")):
        model = Cortex(from_example(example, name, memory=base_memory), **options)
        expected.append(model.saccade(model.look("left.png"), target=name, seed=len(expected)))
    build_calls = record_calls(monkeypatch, engine_cache, "build_circuit")
    assert search_table(Cortex(base_memory, **options), "trials.csv") == expected
    assert len(build_calls) == 1


def test_command_needs_no_memory(write_rows, run_command, small_scene):
    write_rows("left,example", "left.png,box.png", "left.png,tape.png")
    run_command("search --trials trials.csv --out results.csv")
    for row, name in zip(read_csv_rows("results.csv"), ("box", "tape"), strict=True):
        assert small_scene.get_selected_object(float(row["x"]), float(row["y"])) == name
    assert Path("results.csv.settings.json").exists()


def test_example_memories_are_released(write_rows, monkeypatch):
    write_rows("left,example,target", *(f"left.png,box.png,name{index}" for index in range(10)))
    monkeypatch.setattr(row_searcher, "_MAX_BATCH_EXAMPLES", 2)
    memories, live_counts = weakref.WeakSet(), []

    def learn_example(*args, **kwargs):
        gc.collect()
        live_counts.append(len(memories))
        memories.add(memory := from_example(*args, **kwargs))
        return memory

    monkeypatch.setattr(row_searcher, "from_example", learn_example)
    assert len(table.search_example_table(Cortex, "trials.csv")) == 10
    assert max(live_counts) <= 3


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("left.png,,box,", "", "the target 'box' requires --memory"),
        ("left.png,box.png,,tape", "", "ignore='tape' requires --memory"),
        ("left.png,box.png,,cup", "--memory memory.nc", "Unknown object 'cup'"),
        ("left.png,box.png,box,box", "--memory memory.nc", "'box' cannot be both"),
    ],
)
def test_error_names_line(write_rows, run_command, row, options, message):
    write_rows("left,example,target,ignore", "left.png,tape.png,,", row)
    error = run_command(f"search --trials trials.csv --out results.csv {options}", fails=True)
    assert re.search(rf"trials\.csv, line 3: {message}", error)
    assert not Path("results.csv").exists()


def test_sweep_rejects_examples(write_rows):
    write_rows("left,example,target", "left.png,,box", "left.png,tape.png,tape")
    with pytest.raises(VisattnError, match="line 3: a sweep cannot use the column example"):
        sweep(BASE_CONFIG, "swept")
