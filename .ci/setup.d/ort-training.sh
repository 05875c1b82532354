# shellcheck shell=bash
# The second training engine cannot share an environment with onnxruntime.
python3 tools/scripts/install_ort_training.py "$CI_TOOLS/ort-training"
export EDGEFED_ORT_TRAINING_PYTHON="$CI_TOOLS/ort-training/bin/python"
