"""Object sets, with disjoint training and test views."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np

from visattn.stimuli.frames import Frame
from visattn.stimuli.scenes import MAX_OBJECTS_PER_SCENE, Scene, compose_scene


class ObjectSet(ABC):
    """Objects on a turntable. No view is used for both training and testing.

    Attributes
    ----------
    objects : tuple of str
        The objects' names.
    """

    objects: tuple[str, ...]
    training_angles: Sequence[float]
    test_angles: Sequence[float]

    @abstractmethod
    def get_stereo_view(self, name: str, angle: float) -> Frame:
        """Return the segmented stereo frame of the object `name` at `angle`, in degrees."""

    def sequences(
        self, names: Sequence[str] | None = None, *, grey: bool = False
    ) -> dict[str, list[Frame]]:
        """Return the training sequences, as `visattn.learn` takes them.

        Parameters
        ----------
        names : sequence of str, optional
            The objects to include. The default is all.
        grey : bool
            Whether to convert the frames to grey.

        Returns
        -------
        dict of str to list of Frame
            Each object's stereo frames, in order of angle.

        Examples
        --------
        >>> from visattn.stimuli.datasets import objects_in
        >>> len(objects_in(None).sequences(["dot can"])["dot can"])
        19
        """
        return {
            name: [
                self.get_stereo_view(name, angle).to_grey()
                if grey
                else self.get_stereo_view(name, angle)
                for angle in self.training_angles
            ]
            for name in names or self.objects
        }

    def sample_test_views(self, names: Sequence[str], rng: np.random.Generator) -> dict[str, Frame]:
        """Return a frame of each object in `names`, at a random test angle."""
        return {name: self.get_stereo_view(name, rng.choice(self.test_angles)) for name in names}

    def scenes(
        self,
        backgrounds: Sequence[Frame],
        seed: int,
        disparities: tuple[int, int] = (-2, 2),
        *,
        object_names: Sequence[str] | None = None,
    ) -> Iterator[Scene]:
        """Generate an infinite stream of test scenes, with up to five objects each.

        Parameters
        ----------
        backgrounds : sequence of Frame
            Backgrounds, which are used in rotation.
        seed : int
            Seed for the choice of objects, views and positions.
        disparities : tuple of int
            Inclusive range of the objects' disparities, in px.
        object_names : sequence of str, optional
            Names of the objects to draw from. The default is all.

        Yields
        ------
        Scene
            A stereo ``frame``, and ``masks``: a boolean array (rows, columns) per object name.

        Examples
        --------
        >>> from visattn.stimuli.datasets import objects_in
        >>> from visattn.stimuli.images import read_frame
        >>> scene = next(objects_in(None).scenes([read_frame("left.png", "right.png")], 0))
        >>> len(scene.masks)
        5
        """
        rng, object_names = np.random.default_rng(seed), object_names or self.objects
        for background in cycle(backgrounds):
            names = rng.choice(
                object_names, min(MAX_OBJECTS_PER_SCENE, len(object_names)), replace=False
            ).tolist()
            views = self.sample_test_views(names, rng)
            yield compose_scene(views, background, rng, disparities=disparities)
