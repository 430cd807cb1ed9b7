from ppdet import modeling


class Trainer:
    def __init__(self, config, mode):
        name = config["architecture"]
        self.model = getattr(modeling, name)(**config[name])
