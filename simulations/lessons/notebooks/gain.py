"""Gain control and biased competition: what does a cell do with two stimuli?"""

import marimo

__generated_with = "0.26.1"
app = marimo.App(
    width="medium",
    app_title="Gain control and biased competition",
)

with app.setup:
    import marimo as mo

    from visattn.analysis.plots.figures import COLOURS
    from visattn.analysis.plots.panels import (
        RESPONSE_LABEL,
        draw_display,
        legend,
        panels,
        set_contrast_axis,
    )
    from visattn.model.presets import PHYSIOLOGY
    from visattn.simulations.lessons import page
    from visattn.simulations.subject import CONTRASTS, Attention, Subject, centre
    from visattn.stimuli.displays import Grating

    FIELD_CENTRE = centre(7, 7)
    PREFERRED, NON_PREFERRED = (
        Grating(centre(7, 4.5), orientation=0),
        Grating(centre(7, 9.5), orientation=90),
    )


@app.cell(hide_code=True)
def _():
    mo.md("""
    # What does a cell do with two stimuli?

    We record from one cell of the higher visual area (HVA-e) while the eyes keep still. It prefers
    vertical stripes, the *good* stimulus, and does not respond to horizontal ones, the *poor*
    stimulus. Its receptive field is large enough for both.

    Attention is a *gain*: it multiplies the input from one place. The cell is also *normalised*: it
    is divided by the input to all cells nearby, whatever they prefer.
    """)


@app.cell(hide_code=True)
def _():
    prediction = mo.ui.radio(["The response rises", "It stays the same", "It falls"])
    page.predict(
        "The good stimulus is in the receptive field. We add the poor one. What does the cell do?",
        prediction,
    )
    return (prediction,)


@app.cell
def _(prediction):
    page.wait_for(prediction)
    gain = page.slider("Gain of attention", 0, 10, 0.5, 3)
    width = page.slider("Width of attention (px)", 10, 200, 2, 18)
    normalisation = page.slider("Normalisation", 0, 100, 5, PHYSIOLOGY["hva.normalisation"])
    mo.vstack([mo.md("## Run"), page.controls(gain, width, normalisation)])
    return gain, normalisation, width


@app.function
def create_subject(normalisation):
    """Create a noise-free model with the physiological preset and a grid of 15 x 15 cells."""
    return Subject((15, 15), {"hva.normalisation": normalisation, "rate.noise": 0}, trials=1)


@app.function
def measure_competition(subject, gain, width):
    """Measure the response to each display of the cell for vertical gratings (channel 0)."""
    displays = {
        "Good alone": ([PREFERRED], None),
        "Poor alone": ([NON_PREFERRED], None),
        "Both": ([PREFERRED, NON_PREFERRED], None),
        "Both, attend good": ([PREFERRED, NON_PREFERRED], Attention(PREFERRED.at, width, gain)),
        "Both, attend poor": ([PREFERRED, NON_PREFERRED], Attention(NON_PREFERRED.at, width, gain)),
    }
    return {
        name: subject.fixate(gratings, FIELD_CENTRE, attention)[0, 0]
        for name, (gratings, attention) in displays.items()
    }


@app.function
def measure_contrast_response(subject, attention):
    """Measure that cell's response to a preferred grating at its centre, at each contrast."""
    return {
        contrast: subject.fixate(
            [Grating(FIELD_CENTRE, contrast=contrast)], FIELD_CENTRE, attention
        )[0, 0]
        for contrast in CONTRASTS[::2]
    }


@app.cell
def _(normalisation):
    subject = create_subject(normalisation.value)
    unattended_responses = measure_contrast_response(subject, None)
    return subject, unattended_responses


@app.cell(hide_code=True)
def _(gain, subject, unattended_responses, width):
    _figure, (_display_ax, _bar_ax, _curve_ax) = panels("Display", "Two stimuli", "One stimulus")
    _rings = {
        "Receptive field": subject.receptive_field(FIELD_CENTRE),
        "Attention to the good stimulus": Attention(PREFERRED.at, width.value).ring,
    }
    draw_display(_display_ax, subject.screen([PREFERRED, NON_PREFERRED]), _rings)

    _responses = measure_competition(subject, gain.value, width.value)
    _colours = [COLOURS[7]] * 3 + [COLOURS[0]] * 2
    _bar_ax.bar_label(
        _bar_ax.barh(list(_responses), _responses.values(), color=_colours), fmt=" %.2f"
    )
    _bar_ax.set(xlabel=RESPONSE_LABEL, xmargin=0.2, yinverted=True)

    _attended_responses = measure_contrast_response(
        subject, Attention(FIELD_CENTRE, width.value, gain.value)
    )
    _curve_ax.plot(
        list(_attended_responses),
        _attended_responses.values(),
        "o-",
        color=COLOURS[0],
        label="Attended",
    )
    _curve_ax.plot(
        list(unattended_responses),
        unattended_responses.values(),
        "s-",
        color=COLOURS[7],
        label="Unattended",
    )
    _curve_ax.set_ylabel(RESPONSE_LABEL)
    set_contrast_axis(_curve_ax)
    legend(_curve_ax, loc="upper left")
    page.picture(_figure, "The cell's responses to two stimuli, and to one at each contrast")


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.outcome(
        prediction,
        "It falls",
        """
        The poor stimulus excites other cells, and so adds to the pool by which ours is divided. The
        two stimuli compete. Attention biases that competition: it draws the response towards what
        the attended stimulus gives alone, down as well as up.
        """,
    )


@app.cell(hide_code=True)
def _(subject):
    mo.vstack(
        [
            mo.md("""
            ## The equations

            Attention arrives as `outside`, and scales `excitation`. Follow that into both `summed`
            and `pool`. With the eyes still and nothing in memory, `focus`, `surround` and
            `attended` are 0.
            """),
            page.equations(subject.look([]).circuit, "hva_e"),
        ]
    )


@app.cell(hide_code=True)
def _(prediction):
    page.wait_for(prediction, silent=True)
    page.exercises(
        {
            "Set the normalisation to 0. Does the poor stimulus still lower the response? Does "
            "attending to it?": """
            Neither does. Without the pool there is no competition for attention to bias. Attending
            to the good stimulus still raises the response, since the gain is still there.
            """,
            "Put the normalisation back to 25, and widen attention to 200 px. Why does it no "
            "longer matter which stimulus is attended?": """
            Both now get nearly the same gain. It multiplies `summed` and `pool` alike, and all but
            cancels. Attention selects only if it is narrower than the distance between the rivals.
            """,
            "With a width of 18 px again, look at panel C. The input is multiplied by up to 4 at "
            "every contrast. Why does that do nearly nothing at 100%?": """
            A strong input makes up nearly all of the divisor, so the gain cancels. A weak one is
            small beside `half_saturation`, and there the gain more than doubles the response. The
            curve shifts to the left, as if attention raised the contrast.
            """,
        }
    )


if __name__ == "__main__":
    app.run()
