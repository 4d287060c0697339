"""From rates to spikes: does the circuit still work when its cells fire?"""

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="medium", app_title="From rates to spikes")

with app.setup:
    import marimo as mo

    import visattn
    from visattn import plots
    from visattn.simulations.demo import build_demo_scene
    from visattn.simulations.lessons import materials, page

    TRIAL_COUNT = 20


@app.cell(hide_code=True)
def _():
    mo.md("""
    # Does the circuit still work when its cells fire?

    A rate cell is one smooth number. A neuron sends spikes. Here every cell of object memory,
    HVA and FEF becomes a leaky integrate-and-fire neuron: its potential `v` charges, and at a
    threshold it spikes and is reset. The wiring stays as it is.

    Each spike leaves a fading *trace* in the cell's synapses, which on average equals the rate
    cell's `r`. The eyes move when a trace in FEFm, the movement map, passes a fixed threshold.
    """)


@app.cell(hide_code=True)
def _():
    prediction = mo.ui.radio(
        [
            "They find the tape sooner",
            "They find it at the same time, on average",
            "They find it later",
            "They mostly miss it",
        ]
    )
    page.predict(
        "Rate cells find a roll of tape beside its lookalike. And spiking cells?", prediction
    )
    return (prediction,)


@app.cell
def _(prediction):
    page.wait_for(prediction)
    _defaults = visattn.Parameters().spiking
    unit_rate = page.slider("Firing that stands for r = 1 (Hz)", 25, 400, 25, _defaults.unit_rate)
    noise = page.slider("Noise in the membrane", 0, 0.3, 0.02, _defaults.noise)
    mo.vstack([mo.md("## Run"), page.controls(unit_rate, noise)])
    return noise, unit_rate


@app.cell
def _(prediction):
    page.wait_for(prediction, silent=True)
    memory = materials.demo_memory()
    _cortex = visattn.Cortex(memory, materials.NO_RESCALING)
    rate_encoded_scene = _cortex.look(build_demo_scene().frame)
    rate_run = _cortex.search(rate_encoded_scene, target="tape")

    def run_spiking_trials(unit_rate, noise):
        """Run searches that differ only in their seed. Return the runs and their circuit."""
        overrides = {"spiking.unit_rate": unit_rate, "spiking.noise": noise}
        cortex = visattn.Cortex(
            memory, materials.NO_RESCALING | overrides, spiking=True, adjustable=True
        )
        encoded_scene = cortex.look(rate_encoded_scene)
        runs = [
            cortex.search(encoded_scene, target="tape", seed=seed) for seed in range(TRIAL_COUNT)
        ]
        return runs, encoded_scene.circuit

    return rate_encoded_scene, rate_run, run_spiking_trials


@app.cell
def _(noise, rate_run, run_spiking_trials, unit_rate):
    runs, circuit = run_spiking_trials(unit_rate.value, noise.value)
    saccades = [run.saccade for run in runs]
    page.note(
        f"With rate cells: {rate_run.saccade}. Spiking cells find the tape "
        f"in {sum(saccade.found for saccade in saccades)} of {TRIAL_COUNT} trials."
    )
    return circuit, runs, saccades


@app.cell(hide_code=True)
def _(rate_run, runs, saccades):
    _figure, _axes = page.canvas(11, 6.4, row_count=2, column_count=2)
    plots.raster(runs[0], "fefm", ax=_axes[0, 0])
    plots.time_courses(runs[0], ax=_axes[0, 1])
    plots.psth(runs, "fefm", ax=_axes[1, 0])
    plots.latencies({"Rate": [rate_run.saccade], "Spiking": saccades}, ax=_axes[1, 1])
    page.picture(
        _figure, "FEFm's spikes and traces in one trial, and its firing and latency in all"
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.outcome(
        prediction,
        "They find the tape sooner",
        """
        A trace jumps at each spike, and its peaks lie above its mean. The model takes maxima over
        such traces, and a threshold is crossed by a peak. Fluctuations thus speed up the decision.
        """,
    )


@app.cell(hide_code=True)
def _(circuit, rate_encoded_scene):
    mo.vstack(
        [
            mo.md("""
            ## The equations

            What a rate cell relaxes towards is a spiking cell's `response`, which it takes as a
            current.

            **With rates**
            """),
            page.equations(rate_encoded_scene.circuit, "fefm"),
            mo.md("**With spikes**"),
            page.equations(circuit, "fefm"),
        ]
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.exercises(
        {
            "Set the noise to 0. Was it the noise that made spiking cells faster?": """
            No. All trials are now the same, and they are still over 20 ms ahead of rate cells. The
            jumps of the traces are enough.
            """,
            "With a noise of 0.1 again, raise the firing to 400 Hz. Where do the latencies go?": """
            To within a few ms of the rate model's, and they spread less. A spike adds
            `1 / (unit_rate * tau_r)` to a trace, so more spikes make smaller jumps. The rate model
            is the limit of very many spikes.
            """,
            "Lower it to 25 Hz. From `current`, how large must `response` be for a cell to fire "
            "without noise? What does that do to the search?": """
            `current` must pass 1, so `response` must pass 1 / (2 · 25 Hz · 30 ms) = 0.67. Weaker
            signals now get through only by chance, and latencies spread many times as widely.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
