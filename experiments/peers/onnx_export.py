"""A PyTorch module on ONNX Runtime, as a user would deploy it."""

import os
import tempfile

import onnxruntime
import torch
from onnxruntime import quantization


def exported(module, examples, int8=False):
    """`run(*arrays)`, for arrays of the examples' shapes. Fixed shapes let it fuse the most."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(
        os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0))
    )
    with tempfile.TemporaryDirectory() as folder:
        path, names = f"{folder}/model.onnx", [f"input_{n}" for n in range(len(examples))]
        torch.onnx.export(module, examples, path, input_names=names, opset_version=20, dynamo=False)
        if int8:
            # Fused first, while the products' neighbours can still be recognised.
            fusing = onnxruntime.SessionOptions()
            fusing.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            fusing.optimized_model_filepath = f"{folder}/fused.onnx"
            onnxruntime.InferenceSession(path, fusing)
            quantization.quantize_dynamic(f"{folder}/fused.onnx", path, ["MatMul", "Gemm"])
        session = onnxruntime.InferenceSession(path, options)
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))
