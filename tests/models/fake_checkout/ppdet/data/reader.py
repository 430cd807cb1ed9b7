from ppdet.data import transform


def Compose(steps):
    def apply(sample):
        for step in steps:
            ((name, arguments),) = step.items()
            sample = getattr(transform, name)(**arguments)(sample)
        return sample

    return apply


def BatchCompose(steps):
    return lambda samples: {name: array[None] for name, array in samples[0].items()}
