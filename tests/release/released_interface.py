"""The interface that README.md and docs/*.md show at commit 51d82e7.

Users' scripts depend on these names. Do not remove or rename an entry to make a test pass.
A string of names is separated by whitespace.
"""

# By import path, the names in that module. Callables are in SIGNATURES instead, if the
# documentation shows their arguments.
MODULE_NAMES = {
    "visattn": """
        Attention Head LearningParameters Memory Parameters Run Saccade Sweep VisattnError
        VisattnWarning plots
    """,
    "visattn.analysis.sweep_plots": "plot_accuracy plot_latency",
    "visattn.model.presets": "PHYSIOLOGY PHYSIOLOGY_V1",
    "visattn.populations.fef": "VISUAL",
    "visattn.populations.hva": "NORMALISED",
    "visattn.populations.patterns": """
        MAX_OVER_FEATURES MAX_OVER_SPACE SUM_OVER_FEATURES SUM_OVER_SPACE Pattern
    """,
    "visattn.simulations.lessons.materials": "demo_memory playground stereogram turntable uploaded",
    "visattn.simulations.lessons.page": """
        arrows canvas controls equations exercises explaining note outcome picture predict sheet
        slider source wait_for
    """,
    "visattn.simulations.lookalikes": "three_objects",
    "visattn.simulations.sweeps": "cancel collect dry_run status submit",
    "visattn.stimuli.views": "read_views write_views",
}

# By "module:name", the documented parameters in Python syntax. `=...` marks an optional parameter.
# Parameters before `/` are documented by position only, so their names may change.
SIGNATURES = {
    "visattn:learn": "views, parameters=..., *, memory=..., progress=...",
    "visattn:from_example": "example, name=..., *, memory=...",
    "visattn:Memory.only": "self, /, names",
    "visattn:Memory.save": "self, /, path, *, overwrite=...",
    "visattn:Memory.load": "path",
    "visattn:Cortex": """
        memory, parameters=..., *, engine=..., spiking=..., suppression=..., feedback=...,
        fixations=..., cut=..., adjustable=..., equations=..., extend=...
    """,
    "visattn:Cortex.search": """
        self, /, left, right=..., *, target, ignore=..., record=..., seed=...
    """,
    "visattn:Cortex.look": "self, /, left, right=..., *, cores=..., scenes=...",
    "visattn:Cortex.saccade": "self, /, sight, *, target, ignore=..., seed=..., cores=...",
    "visattn:Cortex.plan": "self, /, sight, *, target, ignore=..., seed=...",
    "visattn:search_batch": "searches",
    "visattn:search_table": "cortex, trials, out=..., *, seed=..., overwrite=..., progress=...",
    "visattn:Run.map_at": "self, /, area, time_ms=...",
    "visattn:Run.plot": "self, /, path=..., *, overwrite=...",
    "visattn:Run.save": "self, /, path, *, overwrite=...",
    "visattn:Run.load": "path",
    "visattn:Parameters.updated": "self, /, changes",
    "visattn:Parameters.by_name": "self, /",
    "visattn:LearningParameters.updated": "self, /, changes",
    "visattn:LearningParameters.by_name": "self, /",
    "visattn:Source": "",
    "visattn:Source.look": "self, /, scene, memory",
    "visattn:Source.maps": "self, /, seen, target, ignored",
    "visattn:Maps": "gain=..., inhibition=...",
    "visattn:demo": "out=..., *, overwrite=..., progress=...",
    "visattn:experiment": "name, out=..., *, overwrite=..., progress=...",
    "visattn:Findings": "text, summary, figure, tables",
    "visattn:Findings.save": "self, /, folder, *, overwrite=...",
    "visattn:sweep": """
        file_or_mapping, out, executor=..., *, workers=..., overwrite=..., progress=...
    """,
    "visattn:Sweep.summary": "self, /",
    "visattn:Sweep.plot": "self, /, path=..., *, overwrite=..., x=..., by=...",
    "visattn:Sweep.load": "path",
    "visattn:LICNN": "backbone=..., parameters=..., *, preset=..., head=...",
    "visattn:LICNN.attend": "self, /, image, label",
    "visattn:LICNN.attend_batch": "self, /, pairs, batch_size=...",
    "visattn:LICNN.maps": "self, /, image, labels",
    "visattn:LICNN.fit_head": "self, /, examples, *, progress=..., journal=...",
    "visattn:Attention.plot": "self, /, path=..., *, overwrite=...",
    "visattn:Attention.overlay": "self, /, ax, kind=...",
    "visattn:Attention.plot_layer": "self, /, path=..., layer=..., *, overwrite=...",
    "visattn:Saliency": "backbone=..., parameters=..., *, preset=..., head=...",
    "visattn:Saliency.map": "self, /, image",
    "visattn:Backbone": """
        network, *, weights=..., classes=..., size=..., mean=..., std=..., device=...
    """,
    "visattn:Head.save": "self, /, path, *, overwrite=...",
    "visattn:Head.load": "path",
    "visattn:LICNNFeedback": "backbone=..., parameters=...",
    "visattn:plot": "source, out, *, kind=..., area=..., time_ms=..., x=..., by=..., overwrite=...",
    "visattn:measure_v1": "parameters=...",
    "visattn:plots.scene": "run, time_ms=..., *, ax=..., legend=...",
    "visattn:plots.area": "run, name, time_ms=..., *, ax=...",
    "visattn:plots.circuit": "run, time_ms=..., *, ax=...",
    "visattn:plots.time_courses": "run, area=..., places=..., *, ax=...",
    "visattn:plots.raster": "run, area=..., places=..., *, ax=...",
    "visattn:plots.psth": "runs, area=..., places=..., *, bin_ms=..., ax=...",
    "visattn:plots.latencies": "saccades, *, ax=...",
    "visattn:plots.views": "memory, *, ax=...",
    "visattn:plots.v1_tuning": "tuning, *, ax=...",
    "visattn:plots.comparison": "runs, *, ax=...",
    "visattn:plots.animate": "runs, path, *, overwrite=...",
    "visattn:plots.colour_of": "area",
    "visattn.analysis.plots.panels:legend": "ax, /",
    "visattn.analysis.plots.panels:panels": "title, /",
    "visattn.analysis.plots.scores:draw_rates": "ax, table, x, hit, /",
    "visattn.model.example:from_example": "example, name=..., *, memory=...",
    "visattn.model.feedback:Maps": "gain=..., inhibition=...",
    "visattn.model.feedback:Source": "",
    "visattn.populations.cells:RateCells": "",
    "visattn.populations.patterns:Blur": "sigma",
    "visattn.populations.patterns:MixFeatures": "matrix, /",
    "visattn.simulations.protocol:paper_conditions": "memory, /",
    "visattn.simulations.protocol:run_trials": """
        models, scenes, trials, /, *, seed=..., progress=...
    """,
    "visattn.simulations.subject:Attention": "location, /",
    "visattn.simulations.subject:Subject": "grid, /, *, trials",
    "visattn.simulations.subject:Subject.fixate": "self, gratings, location, attention, /",
    "visattn.simulations.subject:centre": "column, row, /",
    "visattn.stimuli.datasets:backgrounds_in": "data, seed, /",
    "visattn.stimuli.datasets:objects_in": "data, /",
    "visattn.stimuli.degradations:noisy": "scene, amount, rng, /",
    "visattn.stimuli.degradations:occluded": "scene, amount, rng, /",
    "visattn.stimuli.degradations:relit": "scene, amount, rng, /",
    "visattn.stimuli.degradations:rescaled": "scene, amount, rng, /",
    "visattn.stimuli.displays:Grating": "location, /, *, orientation, contrast",
    "visattn.stimuli.images:read_frame": "image, /",
    "visattn.stimuli.images:read_picture": "image, /",
    "visattn.stimuli.trials:read_trials": "path, /",
    # The documentation names these two without their modules, and they have no other import path.
    "visattn.stimuli.cutout:cut_out": "image, /",
    "visattn.stimuli.frames:Frame": "left, /",
}

# By type, the attributes of an instance.
ATTRIBUTES = {
    "Attention": "gradient_map response_map peak label score rank layers",
    "Attention layer": "gradient_sum max_c average differential gate",
    "Findings": "text summary figure tables",
    "LICNN": "backbone",
    "Maps": "gain inhibition",
    "Memory": "objects owners pictures zoom",
    "Run": """
        saccade path segmentation maps recordings time_ms spikes history history_ms places wiring
        settings
    """,
    "Run wiring": "name source target weight is_inhibitory",
    "Saccade": "x y latency_ms found recognised path fixations",
    "Sight": "rates drive figure picture circuit",
    "Sweep": "data details failures",
    "circuit": "add_area project expand network clock",
    "plots": "AREA_COLOURS",
}
RUN_SETTINGS = "engine seed spiking cut feedback size"
RESULT_COLUMNS = "x y latency_ms found recognised fixations scan_path"
EXPERIMENT_OPTIONS = "data trials seed methods backbone weights device parameters"

AREAS = "v1 v1_disparity object_memory hva_e hva_s fefv_e fefv_s fefm outside"
VARIABLES = """
    hva_e.focus hva_e.outside fefm.drive fefm.outside outside.gain outside.inhibition
    outside.visited
"""
PROJECTIONS = """
    signal_1a signal_1b signal_2a signal_2b signal_3a signal_3b signal_4 signal_4_everywhere
    signal_4_spared outside_gain outside_veto no_return
"""
NORMALISATION_PROJECTIONS = "summed_excitation summed_inhibition normalisation"

ATTENTION_PRESETS = "default paper no-inhibition"
SALIENCY_PRESETS = "default no-inhibition centre-bias paper one-pass b1 b2 b3"
PLOT_KINDS = "summary circuit scene area time-courses raster psth"

# By command, its options.
COMMANDS = {
    "attend": """
        --class --out --kind --overlay --figure --layer --preset --set --head --backbone --weights
        --device --overwrite
    """,
    "classes": "",
    "demo": "--overwrite",
    "experiment": "--out --data --trials --seed --set --methods --backbone --overwrite",
    "fit-head": "--out --set --backbone --weights --device --overwrite",
    "learn": "--out --memory --set --overwrite",
    "lesson": "--edit --copy --memory --port --headless",
    "parameters": "",
    "plot": "--out --kind --area --time --x --by --overwrite",
    "saliency": "--out --preset --skip-existing --set --backbone --weights --device --overwrite",
    "search": """
        --memory --target --out --trials --ignore --record --no-suppression --fixations --example
        --feedback --engine --spiking --seed --set --overwrite
    """,
    "sweep": """
        --out --dry-run --workers --executor --no-wait --cancel --status --collect --overwrite
    """,
}
EXPERIMENTS = """
    beuth2014 capacity scan-paths compare saliency pointing-game biased-competition tuning
    contrast-gain normalization feature-gain it-search rise-to-threshold split-attention dont-look
    set-size
"""
LESSONS = "explore disparity gain learning suppression spikes licnn"

SEARCH_PARAMETERS = """
    scene.size disparity.limit disparity.wavelength object_memory.tau hva.scales hva.reach
    hva.size_bias hva.tau hva.depth_gain hva.feature_gain hva.distractor_gain hva.spatial_gain
    hva.spatial_suppression hva.max_rate hva.half_saturation hva.summation hva.normalisation
    hva.pool_width fefv.tau fefm.tau fefm.sigma fefm.excitation fefm.suppression
    fefm.self_excitation fefm.inhibition fefm.initial_fixation fefm.release fefm.threshold
    feedback.gain feedback.inhibition scan.fixations scan.inhibition scan.radius scan.least_fit
    scan.doubt rate.noise spiking.unit_rate spiking.tau spiking.noise readout.presence
    readout.lead readout.depth readout.recognition timing.dt timing.onset timing.duration
    timing.record_every
"""
LEARNING_PARAMETERS = """
    v1.orientations v1.wavelength v1.half_saturation v1.surround v1.contrast v1.texture
    v1.luminance v1.colour learning.trace learning.vigilance learning.max_cells learning.epochs
    learning.shuffle
"""
ATTENTION_PARAMETERS = """
    inhibition.rule inhibition.zone inhibition.average inhibition.differential attention.method
    attention.zoom attention.magnify attention.blur fit.zoom fit.penalty
"""
SALIENCY_PARAMETERS = """
    inhibition.rule inhibition.zone inhibition.average inhibition.differential seed.zoom
    seed.classes seed.passes seed.centre refinement.method refinement.superpixels
    refinement.smoothness refinement.colour refinement.border
"""
