def merge_config(config):
    return config
