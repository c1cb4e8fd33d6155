from pathlib import Path

from setuptools import find_packages, setup

ONNX = ["onnx", "onnxruntime", "tf2onnx>=1.17"]

setup(
    name="tf_dt",
    version="0.3.0",
    description="Decision Transformers for offline reinforcement learning, on TensorFlow and Keras",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    # Development is on `.python-version`. Colab, `tensorflow-tpu` and Reverb need older ones.
    python_requires=">=3.11",
    packages=find_packages(include=["tf_dt", "tf_dt.*"]),
    package_data={"tf_dt": ["py.typed", "**/*.toml", "**/*.csv", "**/*.html", "**/*.jinja"]},
    entry_points={"console_scripts": ["tf-dt = tf_dt.cli:main"]},
    install_requires=[
        "ai-edge-litert>=2.1",
        "ale-py>=0.12.1",
        "av>=14",
        "filelock",
        "gymnasium>=1.1",
        "h5py",
        "importlib_resources",  # TFDS imports it without declaring it.
        "jinja2",
        "joblib>=1.4",
        "keras>=3.13,<3.17",  # We use a few private names of Keras and TensorFlow.
        "matplotlib",
        "numpy<2.6",  # TensorFlow 2.22 cannot be imported beside 2.6, and does not declare that.
        "opencv-python-headless",
        "optree",
        "pillow",
        "pyarrow>=18",
        "pydantic>=2",
        "python-dateutil",
        "safetensors",
        "scipy>=1.15",
        "tensorboard",
        "tensorflow>=2.20,<2.23",
        "tensorflow-datasets>=4.9.10",
        # Later releases need protobuf 6.31 without declaring it, and Colab has 5.29.
        "tensorflow-metadata<1.18; python_version < '3.14'",
        "tomli-w",
        "tqdm",
        "typer",
        "wrapt",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]; sys_platform == 'linux'"],
        "mujoco": ["gymnasium[mujoco]"],
        "jax": ["jax"],
        "onnx": ONNX,
        "dev": [
            *("import-linter", "ipykernel", "jax", "minari[hdf5]", "mypy", "nbclient", "psutil"),
            *("pandas", "pytest", "pytest-xdist", "ruff", "setuptools>=70.1"),
            *ONNX,
            *("gymnasium-robotics", "minigrid"),  # Tasks of experiments/suite.
            # Later releases import Reverb, which current TensorFlow cannot load.
            "rlds==0.1.6; sys_platform == 'linux' and platform_machine == 'x86_64'",
        ],
    },
)
