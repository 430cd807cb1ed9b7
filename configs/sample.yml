# The bundled sample: drawn beetles, and three narrow checkpoints trained on other drawn beetles.
_BASE_: yolov3_insects.yml

weights: sample/checkpoints
dataset:
  images: sample/val/images
  annotations: sample/val/annotations/xmls

note: >-
  This is the bundled synthetic sample: its figures say nothing about real insects. For your own
  data, run: python tools/test.py -c configs/yolov3_insects.yml -o weights=CHECKPOINTS
  dataset.images=IMAGES dataset.annotations=XMLS
