from tests.fuzzing import fuzz


def test_a_slice_of_the_fuzzing():
    endings = fuzz(range(3000))
    assert endings.total() == 3000
    assert min(endings["result"], endings["refusal"]) > 300
