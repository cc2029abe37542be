# AudioSet's embeddings: at most ten frames of 128 codes.
global_batch_size: 256
feature_names: [audio_embedding]
num_classes: 527
max_frames: 10
min_quantized_value: -2
max_quantized_value: 2
