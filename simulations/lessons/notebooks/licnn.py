"""LICNN layer by layer: how does a classifier find where a thing is?"""

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="medium", app_title="LICNN layer by layer")

with app.setup:
    import marimo as mo

    import visattn
    from visattn.analysis.plots.figures import COLOURS, create_figure
    from visattn.simulations.demo import build_demo_scene
    from visattn.simulations.lessons import page


@app.cell(hide_code=True)
def _():
    mo.md("""
    # How does a classifier find where a thing is?

    A convolutional network was taught only *what* is in its pictures. LICNN (Cao et al. 2018) asks
    it *where*, by sending the gradient of one class back down the layers. In each layer, a place's
    strongest gradient over the channels is its *Max-C* value. Places then inhibit their neighbours,
    and a place's *gate* stays open only if its value exceeds that inhibition.

    The network is ResNet-18. Its weights, 47 MB, are downloaded the first time that you run it.
    """)


@app.cell(hide_code=True)
def _():
    prediction = mo.ui.radio(["In the first layer", "In the last layer", "About equally in both"])
    page.predict(
        """
        The first layer has a fine map of edges, and the last a coarse map of objects. We ask for a
        bottle. Where does inhibition shut the larger share of gates?
        """,
        prediction,
    )
    return (prediction,)


@app.cell
def _(prediction):
    page.wait_for(prediction)
    with page.explaining():
        backbone = visattn.Backbone("resnet18.a1_in1k")
    image = build_demo_scene().frame.left

    def compute_attention(label, average, differential):
        overrides = {"inhibition.average": average, "inhibition.differential": differential}
        return visattn.LICNN(backbone, overrides).attend(image, label)

    _defaults = visattn.LICNN(backbone).parameters.inhibition
    label = mo.ui.dropdown(["pop bottle", "flowerpot", "zebra"], "pop bottle", label="Class")
    average = page.slider("Average term", 0, 0.5, 0.02, _defaults.average)
    differential = page.slider("Differential term", 0, 3, 0.1, _defaults.differential)
    mo.vstack([mo.md("## Run"), page.controls(label, average, differential)])
    return average, backbone, compute_attention, differential, label


@app.cell
def _(average, compute_attention, differential, label):
    attention = compute_attention(label.value, average.value, differential.value)
    open_gate_percentages = {
        name: 100 * maps.gate.mean() for name, maps in attention.layers.items()
    }
    page.note(attention)
    return attention, open_gate_percentages


@app.cell(hide_code=True)
def _(attention, open_gate_percentages):
    _figure = create_figure(11, 3.8)
    _map_ax, _bar_ax = _figure.subplots(1, 2, width_ratios=(2, 3))
    attention.overlay(_map_ax)
    _bar_ax.bar(list(open_gate_percentages), open_gate_percentages.values(), color=COLOURS[1])
    _bar_ax.set(xlabel="Layer, from the image up", ylabel="Gates open (%)", ylim=(0, 100))
    _bar_ax.tick_params("x", rotation=90)
    page.picture(_figure, "The attention map, and the share of open gates in each layer")


@app.cell
def _(backbone):
    layer = page.slider("Layer, from the image up", 1, len(backbone.layers), 1, 1)
    layer
    return (layer,)


@app.cell(hide_code=True)
def _(attention, layer):
    _name = list(attention.layers)[int(layer.value) - 1]
    page.picture(attention.plot_layer(layer=_name), f"The steps of inhibition in {_name}")


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.outcome(
        prediction,
        "In the first layer",
        """
        There the gradient has a few sharp peaks, and most places are too weak beside them. The last
        layer is averaged over space before it is classified, so its gradient is the same everywhere
        and every gate is open.
        """,
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    from visattn.model.licnn.inhibition import compute_inhibition

    mo.vstack(
        [
            mo.md("""
            ## The equations

            LICNN has no time, and so no Brian2 equations. This is the code that runs in each layer.
            The average term is largest in a quiet zone, and the differential term beside a stronger
            neighbour.
            """),
            page.source(compute_inhibition),
        ]
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.exercises(
        {
            "Set each term to 0 in turn. Which shuts more gates in the first layer?": """
            The average term. Without it most gates open. Without the differential term most stay
            shut.
            """,
            "Set both to 0. Does the peak leave the bottle?": """
            No. This map is read from the top layers, whose gates were mostly open anyway. What
            finds the bottle is the class's gradient times the layer's activity. A control like
            this tells you which part of a method does the work.
            """,
            "Ask for a zebra. Does the map tell you that there is none?": """
            No: it has a peak all the same, since it is scaled to its own size. Only the class's
            rank tells, which is beyond 500 of 1000. The cortical model also moves its eyes when the
            target is absent, and needs a verdict of its own.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
