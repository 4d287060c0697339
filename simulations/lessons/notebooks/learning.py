"""Learning views from temporal continuity: what does the order of pictures teach?"""

import marimo

__generated_with = "0.26.1"
app = marimo.App(
    width="medium",
    app_title="Learning views from temporal continuity",
)

with app.setup:
    import marimo as mo

    import visattn
    from visattn import plots
    from visattn.analysis.plots.figures import COLOURS, create_figure
    from visattn.analysis.plots.panels import legend, panels
    from visattn.model.learning.trace_rule import train_view_cells
    from visattn.simulations.lessons import materials, page
    from visattn.stimuli.rendered.demo_objects import ANGLES, render_sequences

    TEST_ANGLES = range(-75, 76, 15)


@app.cell(hide_code=True)
def _():
    _figure = create_figure(10, 3.2)
    _ax = _figure.subplots()
    _ax.imshow(materials.turntable(ANGLES[::2]).pixels, extent=(-50, 50, 30, 0))
    _ax.set(xlabel="Angle of the turntable (degrees)", xticks=ANGLES[::2], yticks=[])
    mo.vstack(
        [
            mo.md("""
            # What does the order of pictures teach?

            Nobody tells the cortex which images show the same thing. But things last, so what comes
            next is usually the same object, seen a little differently. The model watches three
            objects turn, one after another. Every second picture is shown below.

            A picture that no cell fits as well as the *vigilance* recruits a new cell. Cells then
            compete for each picture. The winner keeps a fading *trace* of its activity, and so also
            learns the pictures that follow. The objects' names are attached only at the end.
            """),
            page.picture(_figure, "A box, a bottle and a roll of tape, each turning"),
        ]
    )


@app.cell(hide_code=True)
def _():
    prediction = mo.ui.radio(["The box", "The bottle", "The tape", "All get the same number"])
    page.predict("Each object is seen equally often. Which gets the fewest view cells?", prediction)
    return (prediction,)


@app.cell
def _(prediction):
    page.wait_for(prediction)
    sequences, turntable = render_sequences(), materials.turntable(TEST_ANGLES)
    _defaults = visattn.LearningParameters().learning
    trace = page.slider("Trace", 0, 0.9, 0.1, _defaults.trace)
    vigilance = page.slider("Vigilance", 0.6, 0.96, 0.02, _defaults.vigilance)
    shuffled = mo.ui.switch(label="Shuffle all pictures")
    mo.vstack([mo.md("## Run"), page.controls(trace, vigilance, shuffled)])
    return sequences, shuffled, trace, turntable, vigilance


@app.cell
def _(sequences, turntable):
    def learn_and_encode(trace, vigilance, shuffled):
        """Learn a memory, and encode the turntable image with it."""
        overrides = {
            "learning.trace": trace,
            "learning.vigilance": vigilance,
            "learning.shuffle": "across" if shuffled else "no",
        }
        memory = visattn.learn(sequences, overrides)
        return memory, visattn.Cortex(memory, materials.NO_RESCALING).look(turntable)

    return (learn_and_encode,)


@app.cell
def _(learn_and_encode, shuffled, trace, vigilance):
    memory, encoded_scene = learn_and_encode(trace.value, vigilance.value, shuffled.value)
    _counts = (f"{name} {len(memory.only([name]).owners)}" for name in memory.objects)
    page.note(f"View cells: {', '.join(_counts)}.")
    return encoded_scene, memory


@app.cell(hide_code=True)
def _(memory):
    _figure, _ax = page.sheet(7, 6)
    plots.views(memory, ax=_ax)
    page.picture(_figure, "What each view cell has learned")


@app.cell(hide_code=True)
def _(encoded_scene, memory):
    _match_scores = materials.sample_tile_centres(encoded_scene.drive)  # (cells, objects, angles)
    _figure, _axes = panels(*(f"Shown the {name}" for name in memory.objects), shared_y=slice(3))
    for _shown_index, _ax in enumerate(_axes):
        _ax.axvspan(ANGLES[0], ANGLES[-1], color="#EEEEEE", label="Angles learned")
        for _object_index, _name in enumerate(memory.objects):
            _curves = _match_scores[memory.owners == _object_index, _shown_index].T
            _ax.plot(TEST_ANGLES, _curves, color=COLOURS[_object_index], lw=1)[0].set_label(
                f"Cells of {_name}"
            )
        _ax.set(xlabel="Angle (degrees)", ylabel="Drive (model units)", ylim=(0, 1.2))
    legend(_axes[1], loc="upper center", ncols=2)
    page.picture(_figure, "Each view cell's drive, as each object turns")


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.outcome(
        prediction,
        "The bottle",
        """
        It is round, and looks much the same as it turns, so one cell fits all of its pictures. The
        box changes most, and needs the most cells. Each is tuned to a range of angles, and together
        they cover the object.
        """,
    )


@app.cell(hide_code=True)
def _(encoded_scene):
    mo.vstack(
        [
            mo.md("""
            ## The equations

            Learning ends before a search begins, so the rule is a function and not a Brian2
            equation. Its weights give each cell of HVA-e its `drive`, by the projection
            `v1_to_hva_e`.
            """),
            page.source(train_view_cells),
            page.equations(encoded_scene.circuit, "hva_e"),
        ]
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.exercises(
        {
            "Raise the trace to 0.9, and then shuffle the pictures. What happens to the cells?": """
            In order, a long trace does little harm: what follows a picture is the same object.
            Shuffled, it is any object, so every cell learns a blend. Only a few cells remain, and
            in panel C the box's cells now respond to the tape about as much as the tape's do.
            """,
            "Keep the pictures shuffled, and set the trace to 0. Why do the cells recover?": """
            With no trace a cell learns only the pictures that it wins, whatever comes next. It is
            the trace that makes the rule trust time, for better or worse. Objects as simple as
            these can be told apart by likeness alone.
            """,
            "In order and with a trace of 0.3, lower the vigilance to 0.7. What is saved, and what "
            "is lost?": """
            Half of the cells are saved. Each of the rest averages over more angles, and the best
            fit to the learned angles is a little lower.
            """,
            "In panel A, why do the tape's cells respond to the box?": """
            The box bears a picture of the tape. That is the problem of the lesson `suppression`.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
