"""The dynamics of docs/model.md in plain NumPy, with its symbols and without visattn's code."""

import numpy as np


def build_gaussian_matrix(size, sigma):
    radius = int(3 * sigma + 0.5)
    total = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2)).sum()
    distance = np.subtract.outer(np.arange(size), np.arange(size))
    return np.exp(-(distance**2) / (2 * sigma**2)) * (abs(distance) <= radius) / total


def apply_blur(planes, sigma):
    if not sigma:
        return planes
    rows, columns = (build_gaussian_matrix(size, sigma) for size in planes.shape[-2:])
    return rows @ planes @ columns


def simulate_search(
    drive, figure, owners, target_index, parameters, outside_gain=0, outside_inhibition=0
):
    """Return each area's rates after every step up to the saccade."""
    dt, onset = parameters["timing.dt"], parameters["timing.onset"]
    rows, columns = (
        build_gaussian_matrix(size, parameters["fefm.sigma"]) for size in drive.shape[1:]
    )
    cued = (owners == target_index)[:, None, None] * 1.0
    m_visible = drive.astype(float) * (1 + parameters["hva.depth_gain"] * figure)
    e, s, T, D = (np.zeros(drive.shape) for _ in range(4))
    Ve, Vs, M, mT = (np.zeros(drive.shape[1:]) for _ in range(4))
    U = pool = 0
    object_drive = np.array([drive[owners == owner].max(axis=0) for owner in np.unique(owners)])
    R = np.zeros(object_drive.shape)
    onset_step, history = round(onset / dt), []
    for step in range(onset_step + round(parameters["timing.duration"] / dt)):
        m = m_visible * (step >= onset_step)
        F = rows @ M @ columns
        u = m * (1 + parameters["hva.feature_gain"] * T) * (1 + parameters["hva.spatial_gain"] * F)
        u = u * (1 + parameters["feedback.gain"] * outside_gain)
        inhibition = parameters["hva.spatial_suppression"] * m * (F.max() - F)
        e_steady = (
            parameters["hva.max_rate"] * u / (parameters["hva.half_saturation"] + u + inhibition)
        )
        if parameters["hva.summation"] or parameters["hva.normalisation"]:
            e_steady = (
                parameters["hva.max_rate"] * U / (parameters["hva.half_saturation"] + U + pool)
            )
            U, pool = (
                apply_blur(u, parameters["hva.summation"]),
                apply_blur(inhibition, parameters["hva.summation"]),
            )
            pool = pool + parameters["hva.normalisation"] * apply_blur(
                u.mean(axis=0), parameters["hva.pool_width"]
            )
        s_steady = parameters["hva.distractor_gain"] * D * np.maximum(m - mT, 0)
        fixation = parameters["fefm.initial_fixation"] * (
            1 - max(step * dt - onset, 0) / parameters["fefm.release"]
        )
        M_steady = np.maximum(
            rows
            @ (parameters["fefm.excitation"] * Ve - parameters["fefm.suppression"] * Vs)
            @ columns
            + parameters["fefm.self_excitation"] * F
            - parameters["fefm.inhibition"] * F.max()
            - fixation
            - outside_inhibition,
            0,
        )
        R_steady = object_drive * np.minimum(e.max(axis=0) / parameters["recognition.min_rate"], 1)
        R = R + dt / parameters["recognition.tau"] * (R_steady - R)
        mT = (m * T).max(axis=0)
        M = M + dt / parameters["fefm.tau"] * (M_steady - M)
        Ve = Ve + dt / parameters["fefv.tau"] * (e.max(axis=0) - Ve)
        Vs = Vs + dt / parameters["fefv.tau"] * (s.max(axis=0) - Vs)
        e = e + dt / parameters["hva.tau"] * (e_steady - e)
        s = s + dt / parameters["hva.tau"] * (s_steady - s)
        T = T + dt / parameters["object_memory.tau"] * (cued - T)
        D = D + dt / parameters["object_memory.tau"] * (1 - cued - D)
        history.append((e, s, Ve[None], Vs[None], M[None], R))
        if M.max() > parameters["fefm.threshold"]:
            break
    names = ("hva_e", "hva_s", "fefv_e", "fefv_s", "fefm", "recognition")
    return dict(zip(names, map(np.array, zip(*history, strict=True)), strict=True))
