"""V1 and disparity: can the cortex see a shape that neither eye sees?"""

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="medium", app_title="V1 and disparity")

with app.setup:
    import marimo as mo

    import visattn
    from visattn import plots
    from visattn.analysis.plots.panels import legend, panels
    from visattn.model.front_end import v1_filters
    from visattn.populations import v1
    from visattn.simulations.demo import build_demo_scene
    from visattn.simulations.lessons import materials, page


@app.cell(hide_code=True)
def _():
    mo.md("""
    # Can V1 see a shape that neither eye sees?

    The eyes see the world from two places, so a near thing lies further left in the right eye's
    image than in the left's. That shift is its *disparity*. A binocular cell in V1 filters both
    images, with one receptive field shifted against the other, and responds most where the two
    agree. At each place the model has 33 such cells, for shifts from -16 to 16 px.

    V1 also has cells for the *form* in the left image: orientation, contrast and colour.
    """)


@app.cell(hide_code=True)
def _():
    prediction = mo.ui.radio(
        [
            "Nothing: a shape must be seen before it can be matched",
            "The whole square, at its own disparity",
            "Only the square's outline",
        ]
    )
    page.predict(
        """
        Each eye gets random dots. The two images are the same, except that a square of dots is
        shifted by 8 px. What will a map of the most active binocular cells show?
        """,
        prediction,
    )
    return (prediction,)


@app.cell
def _(prediction):
    page.wait_for(prediction)
    cortex = visattn.Cortex(materials.demo_memory(), materials.NO_RESCALING)
    shift = page.slider("Shift of the square (px)", -24, 24, 1, 8)
    inverted = mo.ui.switch(label="Swap black and white in the right eye")
    mo.vstack([mo.md("## Run"), page.controls(shift, inverted)])
    return cortex, inverted, shift


@app.cell
def _(cortex):
    def compute_binocular_rates(shift, inverted=False):
        """Compute the binocular cells' rates, with shape (disparities, rows, columns)."""
        return cortex.look(materials.stereogram(shift, inverted=inverted)).rates("v1_disparity")

    def compute_mean_rates(rates):
        """Average each disparity's rate over the interior of the square, and above the square."""
        return rates[:, 11:21, 15:25].mean(axis=(1, 2)), rates[:, :5, 4:-4].mean(axis=(1, 2))

    return compute_binocular_rates, compute_mean_rates


@app.cell(hide_code=True)
def _(compute_binocular_rates, compute_mean_rates, cortex, inverted, shift):
    _frame = materials.stereogram(shift.value, inverted=inverted.value)
    _rates = compute_binocular_rates(shift.value, inverted.value)
    _limit = cortex.parameters.disparity.limit
    _figure, (_left_ax, _right_ax, _map_ax, _curve_ax) = panels(
        "Left eye", "Right eye", "Most active cell", "All 33 cells"
    )
    for _ax, _eye_image in zip((_left_ax, _right_ax), _frame.images, strict=True):
        _extent = _ax.imshow(_eye_image.pixels[..., 0], "gray").get_extent()
    _image = _map_ax.imshow(
        v1.get_preferred_disparity(_rates), "PuOr", vmin=-_limit, vmax=_limit, extent=_extent
    )
    _figure.colorbar(_image, location="bottom", label="Preferred disparity (px)")
    for _ax in (_left_ax, _right_ax, _map_ax):
        _ax.set(xlabel="x (px)", ylabel="y (px)", anchor="N")
    _inside_rates, _outside_rates = compute_mean_rates(_rates)
    _curve_ax.plot(range(-_limit, _limit + 1), _inside_rates, "o-", ms=3, label="In the square")
    _curve_ax.plot(range(-_limit, _limit + 1), _outside_rates, "--", color="grey", label="Outside")
    _curve_ax.set(xlabel="Preferred disparity (px)", ylabel="Rate (model units)", ylim=(-1.1, 1.5))
    legend(_curve_ax, loc="upper center", ncols=2)
    page.picture(_figure, "A random-dot stereogram, and V1's response to it")


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.outcome(
        prediction,
        "The whole square, at its own disparity",
        """
        Each cell compares a small patch of the two images, and needs no shape to do so. Wherever
        its shift is the true one, all of its dots agree and its rate is 1. Depth comes before form.
        """,
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    _figure, _ax = page.sheet(9.5, 3.8)
    plots.v1_tuning(visattn.measure_v1(), ax=_ax)
    mo.vstack(
        [
            mo.md("""
            ## Single cells

            A physiologist does it the other way round: one cell, and many stimuli. A negative rate
            stands for the activity of a cell with the opposite preference.
            """),
            page.picture(_figure, "The tuning of V1's cells to orientation and to disparity"),
        ]
    )


@app.cell
def _(cortex):
    encoded_scene = cortex.look(build_demo_scene().frame)
    channel = mo.ui.dropdown(
        {name: index for index, name in enumerate(materials.V1_CHANNEL_NAMES)},
        materials.V1_CHANNEL_NAMES[0],
        label="Form cells",
    )
    mo.vstack(
        [
            mo.md("""
            ## What depth is good for

            In a room, the model marks places whose disparity differs from that around them. This
            map, `figure`, is a gain on all view cells. Their `drive` comes from the form cells.
            """),
            channel,
        ]
    )
    return channel, encoded_scene


@app.cell(hide_code=True)
def _(channel, encoded_scene):
    _figure, _axes = panels("Left eye", channel.selected_key, "Stands out in depth")
    _figure.set_figheight(3.6)
    _extent = _axes[0].imshow(encoded_scene.picture.pixels).get_extent()
    _channel_rates = encoded_scene.rates("v1")[channel.value]
    _max_rate = abs(_channel_rates).max()
    _image = _axes[1].imshow(
        _channel_rates, "RdBu_r", vmin=-_max_rate, vmax=_max_rate, extent=_extent
    )
    _figure.colorbar(_image, location="bottom", label="Signed rate (model units)")
    _image = _axes[2].imshow(encoded_scene.figure, "viridis", vmin=0, vmax=1, extent=_extent)
    _figure.colorbar(_image, location="bottom", label="figure (0 to 1)")
    for _ax in _axes:
        _ax.set(xlabel="x (px)", ylabel="y (px)", anchor="N")
    page.picture(_figure, "The room, one plane of form cells, and the figure map")


@app.cell(hide_code=True)
def _(encoded_scene):
    mo.vstack(
        [
            mo.md("""
            ## The equations

            Nothing feeds back to V1, so to Brian2 its rates are constants, which the function below
            computes once for each scene. Look for `figure` in HVA-e's `match`.
            """),
            page.equations(encoded_scene.circuit, "v1_disparity", "hva_e"),
            page.source(v1_filters.compute_binocular_rates, collapsed=True),
        ]
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.exercises(
        {
            "Shift the square by 22 px. What does V1 make of it, and why?": """
            A patch of scattered disparities. No cell has a shift beyond 16 px, so all respond
            weakly, and chance picks the most active.
            """,
            "Go back to 8 px, and swap black and white in one eye. What happens to panel D?": """
            It turns upside down: the cell for 8 px now has a rate of -1. A cell multiplies the two
            eyes' filtered images, and one of them has changed sign. The most active cells lie 3 px
            to either side, half a wavelength of the filter, so the map shows a false depth.
            """,
            "From HVA-e's equations, would the model find the tape with one eye shut? Check in "
            "the lesson `explore`, with the scene *The same, with one eye*.": """
            Yes. With one eye `figure` is 0, and `match` is just `drive`. The objects lose a gain of
            up to 2, so the saccade comes some 60 ms later.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
