# YouTube-8M 2018, frame level: whole videos, padded to 300 frames.
global_batch_size: 128
feature_names: [rgb, audio]
num_classes: 3862
max_frames: 300
min_quantized_value: -2
max_quantized_value: 2
