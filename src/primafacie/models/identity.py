"""Identity embeddings, from dlib's face recogniser or from a general image embedder."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL.Image import Image

from primafacie.config.image_models import ImageEmbedderConfig
from primafacie.errors import UserError

EyePosition = tuple[float, float, float]
"""The point between the eyes, and the distance between them, as fractions of the image's width."""


class FaceRecogniser:
    """dlib's face detector, landmark predictor and recognition network."""

    # The detector needs faces of 80 pixels. The first width suffices for a portrait, and is ten times faster.
    DETECTION_WIDTHS = (320, 900)

    def __init__(self) -> None:
        import dlib

        # Importing the package of weights fails with a recent setuptools, and only its files are needed.
        package = find_spec("face_recognition_models")
        if not (package and package.origin):
            raise UserError("Validation needs dlib's weights: install primafacie with the extra [models].")
        model_directory = Path(package.origin).parent / "models"
        self._detect = dlib.get_frontal_face_detector()
        self._landmarks = dlib.shape_predictor(str(model_directory / "shape_predictor_5_face_landmarks.dat"))
        self._network = dlib.face_recognition_model_v1(
            str(model_directory / "dlib_face_recognition_resnet_model_v1.dat")
        )

    def embed_face(self, image: Image) -> tuple[np.ndarray, EyePosition] | None:
        """Return the embedding and eye position of the largest face, or None if no face is detected."""
        for width in self.DETECTION_WIDTHS:
            scale = width / max(image.width, image.height / 2)
            pixels = np.array(image.resize([max(1, round(side * scale)) for side in image.size]))
            if boxes := self._detect(pixels):
                shape = self._landmarks(pixels, max(boxes, key=lambda box: box.area()))
                corners = np.array([(point.x, point.y) for point in shape.parts()])[:4] / pixels.shape[1]
                left, right = corners.reshape(2, 2, 2).mean(axis=1)
                x, y = (left + right) / 2
                vector = np.array(self._network.compute_face_descriptor(pixels, shape))
                return vector, (x, y, float(np.linalg.norm(left - right)))
        return None


class Embedder:
    """A transformers image model, whose pooled output is the embedding."""

    def __init__(self, model: ImageEmbedderConfig, model_directory: Path) -> None:
        from transformers import AutoImageProcessor, AutoModel

        from primafacie.models.device import load_pretrained

        self._network = load_pretrained(AutoModel, model_directory, model)
        self._processor = AutoImageProcessor.from_pretrained(model_directory)

    def embed_image(self, image: Image) -> np.ndarray:
        """Return the embedding of `image` as a unit vector."""
        pixels = self._processor(image, return_tensors="pt")["pixel_values"]
        output = self._network(pixel_values=pixels.to(self._network.device, self._network.dtype))
        vector = output.pooler_output.flatten().float().cpu().numpy()
        return vector / np.linalg.norm(vector)
