"""Only the public names show, and the ways in agree."""

import inspect

import sgmc


def test_only_the_public_names_show():
    assert set(dir(sgmc)) == {*sgmc.__all__, "__version__"}
    chain = sgmc.Chain(sgmc.DoubleWell(), sgmc.SGLD(0.01), warmup=0)
    for instance, names in [
        (chain, "advance count position sample settings"),
        (sgmc.Stepper(sgmc.SGLD(0.01)), "seed step steps"),
        (sgmc.Cyclical(0.1, 10), "exploration period step_size"),
        (sgmc.RMSprop(), "decay epsilon freeze"),
    ]:
        assert [name for name in dir(instance) if name[0] != "_"] == names.split()


def test_the_ways_in_share_their_defaults():
    defaults = {name: p.default for name, p in inspect.signature(sgmc.sample).parameters.items()}
    for way, own in [(sgmc.Chain, set()), (sgmc.average_predictions, {"new", "offset"})]:
        given = inspect.signature(way).parameters
        assert all(p.default == defaults[name] for name, p in given.items() if name not in own)
