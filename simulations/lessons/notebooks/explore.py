"""Search a scene, turn the model's knobs, cut its projections, and scrub through time."""

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="full", app_title="Explore")

with app.setup:
    import marimo as mo

    import visattn
    from visattn import plots
    from visattn.simulations.lessons import materials, page


@app.cell(hide_code=True)
def _():
    mo.md("""
    # What makes the eyes go to the right place?

    The model holds a target in memory, and a scene appears. V1 feeds the view cells of the higher
    visual area (HVA). HVA-e favours the target's views, and HVA-s those of the distractors. Their
    maps meet in the frontal eye field (FEF), whose movement cells (FEFm) compete until one place
    passes the threshold for a saccade. Before you change a control, predict what it will do.
    """)


@app.cell
def _():
    with page.explaining():
        scene_set = materials.playground()
    memory, _defaults = scene_set.memory, visattn.Parameters()

    scene = mo.ui.dropdown(
        scene_set.scenes, next(iter(scene_set.scenes), None), label="Scene", full_width=True
    )
    upload = mo.ui.file(multiple=True, label="Upload an image or a stereo pair")
    object_scale = mo.ui.number(
        0, 100, 0.01, 0, label="scene.size (0 finds it)", debounce=True, full_width=True
    )
    target = mo.ui.dropdown(memory.objects, scene_set.target, label="Target", full_width=True)
    gain = page.slider("Gain for the target", 0, 20, 0.5, _defaults.hva.feature_gain)
    suppression = page.slider("Suppression of distractors", 0, 2, 0.02, _defaults.fefm.suppression)
    competition = page.slider("Competition in FEFm", 0, 5, 0.1, _defaults.fefm.inhibition)
    noise = page.slider("Noise", 0, 0.5, 0.02, 0)
    spiking = mo.ui.switch(label="Spiking cells")
    seed = mo.ui.number(0, 999, value=0, label="Seed of the noise", debounce=True, full_width=True)
    # The projections do not depend on the scene, so a blank image is enough to list them.
    _circuit = visattn.Cortex(memory, materials.NO_RESCALING).look(materials.BLANK_IMAGE).circuit
    _projections = page.arrows(_circuit)
    # The paper's numbered signals are listed first.
    _labels = sorted(_projections, key=lambda label: not label.startswith("signal"))
    lesions = mo.ui.multiselect(
        {label: _projections[label].name for label in _labels}, label="Cut", full_width=True
    )
    _model_controls = [gain, suppression, competition, noise, seed, spiking, lesions]
    mo.sidebar(mo.vstack([scene, target, *_model_controls, upload, object_scale]), width="20rem")
    return (
        competition,
        gain,
        lesions,
        memory,
        noise,
        object_scale,
        scene,
        scene_set,
        seed,
        spiking,
        suppression,
        target,
        upload,
    )


@app.cell
def _(memory, object_scale, scene, upload):
    # V1's response is computed here, once per scene.
    with page.explaining():
        if upload.value:
            _frame = materials.uploaded((file.name, file.contents) for file in upload.value)
        else:
            mo.stop(scene.value is None, page.note("Upload a scene to search."))
            _frame = scene.value()
        cached_scene = visattn.Cortex(memory, {"scene.size": object_scale.value or 0}).look(_frame)
    return (cached_scene,)


@app.cell
def _(
    cached_scene,
    competition,
    gain,
    lesions,
    memory,
    noise,
    object_scale,
    seed,
    spiking,
    suppression,
    target,
):
    _overrides = {
        "scene.size": object_scale.value or 0,
        "hva.feature_gain": gain.value,
        "fefm.suppression": suppression.value,
        "fefm.inhibition": competition.value,
        "spiking.noise" if spiking.value else "rate.noise": noise.value,
    }
    with page.explaining() as _warnings:
        _cortex = visattn.Cortex(
            memory, _overrides, spiking=spiking.value, cut=lesions.value, adjustable=True
        )
        encoded_scene = _cortex.look(cached_scene)
        run = _cortex.search(encoded_scene, target=target.value, seed=int(seed.value or 0))
    mo.vstack([page.note(f"Search for {run.target}: {run.saccade}."), *_warnings])
    return encoded_scene, run


@app.cell
def _(run):
    _times_ms = run.history_ms.tolist()
    time_slider = mo.ui.slider(
        steps=_times_ms,
        value=_times_ms[-1],
        label="Time from the scene's onset (ms)",
        full_width=True,
    )
    time_slider
    return (time_slider,)


@app.cell
def _(run, time_slider):
    _figure, _ax = page.sheet(10, 6)
    plots.circuit(run, time_ms=time_slider.value, ax=_ax)
    page.picture(_figure, f"The circuit at {time_slider.value:g} ms")


@app.cell
def _(run):
    _figure, (_left_ax, _right_ax) = page.canvas(11, 3.6, column_count=2)
    plots.scene(run, ax=_left_ax)
    plots.time_courses(run, ax=_right_ax)
    page.picture(_figure, f"The scene and FEFm's rise: {run.saccade}")


@app.cell(hide_code=True)
def _(scene_set):
    mo.stop(not scene_set.is_demo)
    prediction = mo.ui.radio(
        ["The eyes go to the tape, but later", "They go to the box", "They stay"]
    )
    page.predict(
        """
        In the scene *A lookalike*, the target is a roll of tape, and the box bears a picture
        of one. What happens if you cut `signal_3b`, by which distractors suppress FEFm? Choose, and
        then try it under **Cut**.
        """,
        prediction,
    )
    return (prediction,)


@app.cell(hide_code=True)
def _(lesions, prediction):
    mo.stop(
        mo.running_in_notebook() and (prediction.value is None or "signal_3b" not in lesions.value)
    )
    page.outcome(
        prediction,
        "They go to the box",
        """
        The tape is turned further than it was ever seen, so the ring on the box fits the tape's
        views better than the tape does. Only HVA-s knows that the box fits its own views better
        still, and it now has no say.
        """,
    )


@app.cell(hide_code=True)
def _(encoded_scene):
    mo.vstack(
        [
            mo.md("## The equations\n\nThese are what Brian2 holds now. They follow the controls."),
            page.equations(
                encoded_scene.circuit,
                *("object_memory", "hva_e", "hva_s", "fefv_e", "fefv_s", "fefm", "recognition"),
                collapsed=True,
            ),
        ]
    )


@app.cell(hide_code=True)
def _(scene_set):
    mo.stop(not scene_set.is_demo)
    page.exercises(
        {
            "Start each exercise from *A lookalike*, as the page opens. Drag the time below 0 ms. "
            "The target is in memory by then. Why is HVA silent?": """
            The cue is a gain: it multiplies `match`, which is 0 until the scene appears. Attention
            alone makes no cell fire.
            """,
            "Set the gain to 0. Is the tape still found?": """
            Yes, but over 100 ms later. HVA-e now favours no object, yet HVA-s still vetoes the box
            and the bottle, and the tape is what is left.
            """,
            "Raise the competition to 4. Does FEFm decide sooner or later?": """
            Later. The peak inhibits every place, its own too, so the winner rises more slowly.
            """,
            "Choose the scene *No tape*. Do the eyes move?": """
            Yes. `fixation` declines without bound, so some place always wins. The target is then
            judged absent, from the response of the `recognition` cells there.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
