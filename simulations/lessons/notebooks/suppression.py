"""Why suppression is needed: is it enough to enhance the target?"""

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="medium", app_title="Why suppression is needed")

with app.setup:
    import marimo as mo

    import visattn
    from visattn import plots
    from visattn.simulations.demo import build_demo_scene
    from visattn.simulations.lessons import materials, page


@app.cell
def _():
    memory = materials.demo_memory()
    cached_scene = visattn.Cortex(memory).look(build_demo_scene().frame)

    def search_for_tape(gain, suppression, ignore=None):
        """Search for the tape. Return the run and its circuit."""
        overrides = {"hva.feature_gain": gain, "fefm.suppression": suppression}
        cortex = visattn.Cortex(memory, overrides)
        encoded_scene = cortex.look(cached_scene)
        return cortex.search(encoded_scene, target="tape", ignore=ignore), encoded_scene.circuit

    return cached_scene, search_for_tape


@app.cell(hide_code=True)
def _(cached_scene):
    _figure, _ax = page.canvas(4.8, 3.7)
    _ax.imshow(cached_scene.picture.pixels)
    _ax.set(xlabel="x (px)", ylabel="y (px)")
    mo.vstack(
        [
            mo.md("""
            # Is it enough to enhance the target?

            The task is to look at the roll of tape. It is turned further than the model has ever
            seen it, while the box shows a picture of a roll, face on. Without further help, the
            eyes go to the box. Beuth, Jamalian and Hamker (2014) met this error with a robot.

            There are two remedies to try. *Gain* multiplies the input to the tape's view cells, in
            HVA-e. *Suppression* takes a second path: HVA-s finds the known distractors, and
            inhibits their places in FEFm, the map that moves the eyes.
            """),
            page.picture(_figure, "A room with a bottle, a box and a roll of tape"),
        ]
    )


@app.cell(hide_code=True)
def _():
    prediction = mo.ui.radio(
        ["The eyes go to the tape", "They go to the box, sooner", "They go to the box, but later"]
    )
    page.predict("With no suppression, we raise the gain from 6 to 24. What happens?", prediction)
    return (prediction,)


@app.cell
def _(prediction, search_for_tape):
    page.wait_for(prediction)
    gain = page.slider("Gain for the target", 0, 50, 1, 24)
    suppression = page.slider("Suppression of distractors", 0, 1, 0.02, 0)
    ignore = mo.ui.multiselect(["box", "bottle"], ["box", "bottle"], label="Known distractors")
    baseline_run, _ = search_for_tape(gain=6, suppression=0)
    mo.vstack(
        [
            mo.md("## Run"),
            page.note(f"With a gain of 6 and no suppression: {baseline_run.saccade}."),
            page.controls(gain, suppression, ignore),
        ]
    )
    return gain, ignore, suppression


@app.cell
def _(gain, ignore, search_for_tape, suppression):
    run, circuit = search_for_tape(gain.value, suppression.value, ignore.value)
    page.note(f"With your settings: {run.saccade}.")
    return circuit, run


@app.cell(hide_code=True)
def _(run):
    _figure, _axes = page.canvas(11, 6.4, row_count=2, column_count=3)
    for _ax, _area in zip(_axes[0], ("fefv_e", "fefv_s", "fefm"), strict=True):
        plots.area(run, _area, ax=_ax)
    plots.scene(run, ax=_axes[1, 0])
    for _ax, _area in zip(_axes[1, 1:], ("fefv_e", "fefm"), strict=True):
        plots.time_courses(run, _area, ax=_ax)
    page.picture(_figure, f"FEF's maps and time courses: {run.saccade}")


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.outcome(
        prediction,
        "They go to the box, sooner",
        """
        The gain is on features, wherever they are. The box fits the tape's views better than the
        tape does, and multiplying both by one number keeps it ahead. More gain only makes the same
        mistake faster.
        """,
    )


@app.cell(hide_code=True)
def _(circuit):
    mo.vstack(
        [
            mo.md("""
            ## The equations

            A cell of HVA-s responds only as far as its view fits better than any of the target's.
            The strongest at each place reaches FEFm through FEFv-s, and is subtracted there.
            """),
            page.equations(circuit, "hva_s", "fefm"),
        ]
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.exercises(
        {
            "With a gain of 6, raise the suppression step by step. How much does it take?": """
            Less than 0.2, where the model's usual weight is 1. The box leads only narrowly, and
            FEFm's competition turns any lead into a win.
            """,
            "Set the suppression to 1, and take the box off the known distractors. Explain.": """
            The error is back. HVA-s responds only to objects that memory marks as `ignored`, so the
            model can reject only a lookalike that it knows.
            """,
            "Put the box back. The tape has the box's ring too. Why is it not suppressed?": """
            At the tape, the tape's own views fit best, so `match - target_match` is below 0 for the
            box's views, and is clipped. FEFv-s is silent there.
            """,
            "Set the gain to 0, with the suppression at 1. Is suppression alone enough?": """
            Here it is, but the saccade takes over 100 ms longer than with a gain of 6. The tape
            wins as the only object that nothing vetoes.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
