# YouTube-8M Segments 2019: one row for each rated segment of five frames.
global_batch_size: 512
feature_names: [rgb, audio]
num_classes: 3862
segment_labels: true
segment_size: 5
max_frames: 300
min_quantized_value: -2
max_quantized_value: 2
