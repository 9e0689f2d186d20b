"""An ensemble predicts as its draws would one at a time, and leaves the live module alone."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from ensemble_cases import Calling, X, network, same, stored_bytes, tied
from hypothesis import given
from hypothesis import strategies as st
from torch_cases import through_a_file, torch

from sgmc.torch import Ensemble

nn, utils = torch.nn, torch.nn.utils
pytestmark = pytest.mark.filterwarnings("ignore:.*(is deprecated|prototype stage)")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def move(net):
    with torch.no_grad():
        for parameter in net.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))


def collect(net, x=X, draws=3, ensemble=None):
    """An ensemble, and what the live module predicted as each draw was added."""
    ensemble, expected = Ensemble(net) if ensemble is None else ensemble, []
    for _ in range(draws):
        move(net)
        net(x.clone())
        ensemble.add()
        with torch.no_grad():
            expected.append(net.eval()(x.clone()).clone())
        net.train()
    move(net)
    return ensemble, torch.stack(expected)


def closure():
    layer = nn.Linear(4, 2)
    return Calling(lambda self, x: layer(x), layer=layer)


def listed():
    layer = nn.Linear(4, 2)
    members = {"layer": layer, "both": [layer.weight, layer.bias], "by_name": {"b": layer.bias}}
    return Calling(lambda self, x: x @ self.both[0].T + self.by_name["b"], **members)


def recurrent(layer):
    return Calling(lambda self, x: self.layer(x)[0], layer=layer)


def transformer():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    return Calling(
        lambda self, x: self.encoder(x.view(2, 3, 4), src_key_padding_mask=padding), encoder=encoder
    )


def masked():
    net = Calling(lambda self, x: (self.layer(x) + self.mask).softmax(-1), layer=nn.Linear(4, 3))
    net.register_buffer("mask", torch.tensor([0, 0, -torch.inf]))
    return net


def graph():
    net = Calling(lambda self, x: self.adjacency @ self.layer(x), layer=nn.Linear(4, 2))
    net.register_buffer("adjacency", torch.eye(6).roll(1, 0).to_sparse())
    return net


def centred():
    def forward(self, x):
        if self.training:
            self.centre = self.layer(x).detach().mean(0)
        return self.layer(x) - self.centre

    net = Calling(forward, layer=nn.Linear(4, 2))
    net.register_buffer("centre", torch.zeros(2), persistent=False)
    return net


class Merging(nn.Module):
    """Adds its adapter into its frozen weight for eval mode, as loralib's layers do."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 2), requires_grad=False)
        self.adapter = nn.Parameter(torch.randn(4, 2))

    def train(self, mode=True):
        self.weight.data += (self.training - mode) * self.adapter.data
        return super().train(mode)

    def forward(self, x):
        return x @ (self.weight + self.training * self.adapter)


MODULES = {
    "batch norm": network,
    "tied": tied,
    "one layer twice": lambda: nn.Sequential(*[nn.Linear(4, 4)] * 2),
    "closure": closure,
    "weights in containers": listed,
    "weight norm": lambda: utils.parametrizations.weight_norm(nn.Linear(4, 2)),
    "spectral norm": lambda: utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
    "weight norm by hook": lambda: utils.weight_norm(nn.Linear(4, 2)),
    "spectral norm by hook": lambda: utils.spectral_norm(nn.Linear(4, 3)),
    "lstm": lambda: recurrent(nn.LSTM(4, 3, 2, dropout=0.5, bidirectional=True)),
    "normed gru": lambda: recurrent(
        utils.parametrizations.weight_norm(nn.GRU(4, 3), "weight_hh_l0")
    ),
    "transformer": transformer,
    "lazy": lambda: nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()),
    "infinite mask": masked,
    "sparse buffer": graph,
    "buffer that is not persistent": centred,
    "writes into its input": lambda: nn.Sequential(nn.LeakyReLU(0.5, True), nn.Linear(4, 2)),
    "returns a weight": lambda: Calling(lambda self, x: self.w, w=nn.Parameter(torch.ones(2))),
    "merges for eval mode": Merging,
    "data parallel inside": lambda: nn.Sequential(nn.DataParallel(network())),
}


@pytest.mark.parametrize("kind", MODULES)
def test_it_predicts_what_each_draw_did_and_again_after_loading(kind):
    net, fresh = MODULES[kind](), MODULES[kind]()
    for module in (net, fresh):
        module(X.clone())
    ensemble, expected = collect(net)
    x = X.clone()
    found = ensemble(x)
    torch.testing.assert_close(found, expected)
    assert not found.requires_grad and not torch.equal(found[0], found[1]) and torch.equal(x, X)
    loaded = Ensemble(fresh)
    loaded.load_state_dict(through_a_file(ensemble.state_dict(), weights_only=True))
    same(loaded(x), found)


@pytest.mark.parametrize("kind", MODULES)
def test_training_goes_on_as_if_it_had_not_predicted(kind):
    def trained(predicts):
        torch.manual_seed(0)
        net = MODULES[kind]()
        net(X.clone())
        optimizer, ensemble = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9), Ensemble(net)
        for _ in range(3):
            loss = net(X.clone()).square().mean()
            if predicts:
                ensemble.add()
                ensemble(X)
                ensemble[0]
            loss.backward()
            optimizer.step()
        return [*net.parameters(), *net.buffers()], [p.grad for p in net.parameters()]

    same(trained(predicts=True), trained(predicts=False))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_leaves_the_module_as_it_was(error):
    def forward(self, x, fail=False):
        self.last = self.net(x)
        if fail:
            self.net[1].running_mean.add_(1)
            self.net[0].weight.zero_()
            raise error
        return self.last

    net = Calling(forward, net=network())
    ensemble, expected = collect(net)
    net.net[2].eval()
    last, modes = net(X), [layer.training for layer in net.modules()]
    own, values = net.state_dict(keep_vars=True), copy.deepcopy(net.state_dict())
    with pytest.raises(error):
        ensemble(X, fail=True)
    assert all(x is own[name] for name, x in net.state_dict(keep_vars=True).items())
    assert net.last is last and [layer.training for layer in net.modules()] == modes
    same(net.state_dict(), values)
    last.sum().backward()
    same(ensemble(X), expected)


def test_no_draw_sees_what_the_one_before_left():
    def forward(self, x):
        self.calls += 1
        self.count.add_(1)
        return self.count + self.calls

    net = Calling(forward, calls=0)
    net.register_buffer("count", torch.zeros(()))
    ensemble = Ensemble(net)
    for _ in range(3):
        ensemble.add()
    assert ensemble(X).tolist() == ensemble(X).tolist() == [2, 2, 2]


def test_threads_may_predict_at_once():
    net = network()
    ensemble, expected = collect(net, draws=20)
    weight = net[0].weight
    with ThreadPoolExecutor(4) as executor:
        same(list(executor.map(ensemble, [X] * 12)), [expected] * 12)
    assert net[0].weight is weight and net.training


def test_any_arguments_and_nested_outputs():
    def forward(self, pair, factor, *, shift, label):
        y = self.layer(pair["x"][0]) * factor + shift
        return y, {label: [y.argmax(-1), y.sum()], "absent": None}

    layer = nn.Linear(4, 2)
    ensemble = Ensemble(Calling(forward, layer=layer))
    ensemble.add()
    ensemble.add()
    y = (layer(X).detach() * 2 + 1).expand(2, 6, 2)
    expected = y, {"more": [y.argmax(-1), y[0].sum().expand(2)], "absent": None}
    same(ensemble({"x": [X]}, 2, shift=torch.ones(2), label="more"), expected)


def test_an_input_gets_its_gradient_and_no_weight_does():
    ensemble, _ = collect(net := nn.Linear(4, 1))
    x = X.clone().requires_grad_()
    ensemble(x).sum().backward()
    torch.testing.assert_close(x.grad, sum(draw["weight"] for draw in ensemble).expand(6, 4))
    assert net.weight.grad is None


def test_inference_mode():
    net = network()
    with torch.inference_mode():
        ensemble, expected = collect(net)
        same(ensemble(X), expected)
    same(ensemble(X), expected)
    net(X).sum().backward()


def test_autocast_does_not_reuse_a_cast_weight():
    ensemble, expected = collect(net := nn.Linear(4, 2))
    with torch.autocast("cpu", torch.bfloat16):
        before, found, after = net(X), ensemble(X), net(X)
    same(after, before)
    torch.testing.assert_close(found, expected.bfloat16(), atol=0.02, rtol=0)


def test_draws_follow_the_dtype_and_memory_format_of_the_module():
    net = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
    images = torch.randn(5, 2, 4, 4)
    ensemble, expected = collect(net, images)
    net.to(torch.bfloat16, memory_format=torch.channels_last)
    assert ensemble[0]["0.weight"].is_contiguous(memory_format=torch.channels_last)
    _, more = collect(net, images.bfloat16(), ensemble=ensemble)
    found = ensemble(images.bfloat16())
    torch.testing.assert_close(found[:3], expected.bfloat16(), atol=0.05, rtol=0)
    same(found[3:], more)


def test_one_draw_loads_into_the_module():
    ensemble, expected = collect(net := tied())
    for index in (0, -1):
        net.load_state_dict(draw := ensemble[index])
        same(net(X), expected[index])
        draw["0.weight"].zero_()
    same(ensemble(X), expected)
    assert len(list(ensemble)) == 3 and repr(ensemble) == "<Ensemble: 3 x Sequential>"
    with pytest.raises(IndexError, match="no draw 3 among 3"):
        ensemble[3]


def test_a_slice_is_an_ensemble_of_its_own():
    ensemble, expected = collect(tied())
    for index in (slice(1, None), slice(None, None, 2), slice(None)):
        same((part := ensemble[index])(X), expected[index])
        part.add()
    same(ensemble(X), expected)


def test_a_frozen_backbone_is_stored_once():
    net = nn.Sequential(nn.Linear(4, 500).requires_grad_(False), nn.Linear(500, 1))
    ensemble, _ = collect(net, draws=10)
    loaded = Ensemble(net)
    loaded.load_state_dict(through_a_file(ensemble.state_dict(), weights_only=True))
    assert stored_bytes(ensemble) == stored_bytes(loaded) == 4 * (2500 + 10 * 501)


@given(st.lists(st.sampled_from(["add", "add", "freeze", "thaw", "write", "reload"]), max_size=12))
def test_draws_keep_their_values_whatever_happens_later(actions):
    torch.manual_seed(0)
    net = network()
    ensemble, expected = collect(net, draws=1)
    for action in actions:
        if action == "add":
            expected = torch.cat([expected, collect(net, draws=1, ensemble=ensemble)[1]])
        elif action == "write":
            net[0].weight.detach().numpy()[0, 0] += 1
        elif action == "reload":
            state, ensemble = ensemble.state_dict(), Ensemble(net)
            ensemble.load_state_dict(state)
            state["draws"][0]["0.weight"].zero_()
        else:
            net[0].requires_grad_(action == "thaw")
    same(ensemble(X), expected)


@pytest.mark.parametrize(
    "copied",
    [
        copy.deepcopy,
        lambda value: pickle.loads(pickle.dumps(value)),
        lambda value: through_a_file(value, weights_only=False),
    ],
)
def test_a_copy_is_an_ensemble_of_its_own(copied):
    ensemble, expected = collect(network())
    twin = copied(ensemble)
    same(twin(X), expected)
    twin.add()
    assert (len(ensemble), len(twin)) == (3, 4)


def test_loading_replaces_the_draws_even_with_none():
    ensemble, _ = collect(network())
    ensemble.load_state_dict(through_a_file(Ensemble(network()).state_dict(), weights_only=True))
    with pytest.raises(ValueError, match=r"no draws. Call add\(\)"):
        ensemble(X)


def test_a_cache_may_come_and_grow():
    def cached():
        def forward(self, x):
            if self.ramp is None or len(self.ramp) < len(x):
                self.ramp = torch.arange(len(x))[:, None]
            return self.layer(x) + self.ramp[: len(x)]

        net = Calling(forward, layer=nn.Linear(4, 2))
        net.register_buffer("ramp", None, persistent=False)
        return net

    ensemble = Ensemble(net := cached())
    ensemble.add()
    collect(net, X[:2], 1, ensemble)
    _, expected = collect(net, X, 1, ensemble)
    (loaded := Ensemble(cached())).load_state_dict(ensemble.state_dict())
    same(ensemble(X)[2:], expected)
    same(loaded(X), ensemble(X))


@pytest.mark.parametrize("inside", [False, True])
def test_distributed_prediction_calls_no_other_rank(inside, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapper = nn.parallel.DistributedDataParallel(network())
        net = nn.Sequential(wrapper) if inside else wrapper
        ensemble, expected = collect(net)
        loss = net(X).sum()
        # This is where the wrapper sends its buffers, in a forward that follows one of training.
        with mock.patch.object(type(wrapper), "_sync_buffers") as sent:
            same(ensemble(X), expected)
            assert not sent.called
            loss.backward()
            net(X)
            assert sent.called
    finally:
        torch.distributed.destroy_process_group()
    if not inside:
        (plain := Ensemble(network())).load_state_dict(ensemble.state_dict())
        same(plain(X), expected)


@pytest.mark.parametrize("how", ["whole", "a layer", "in place"])
def test_a_compiled_module_is_not_compiled_again(how):
    backend, net = mock.Mock(wraps=lambda graph, inputs: graph.forward), closure()
    torch.compiler.reset()
    if how == "in place":
        net.compile(backend=lambda *given: backend(*given))
    else:
        net = torch.compile(net, backend=lambda *given: backend(*given))
    net = nn.Sequential(net) if how == "a layer" else net
    ensemble, expected = collect(net)
    compilations = backend.call_count
    same(ensemble(X), expected)
    net(X)
    assert backend.call_count == compilations > 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("0.weight", torch.nan), ("3.bias", -torch.inf), ("1.running_var", torch.inf)],
)
def test_a_draw_that_is_not_finite_is_refused(name, value):
    ensemble, expected = collect(net := network())
    net.state_dict()[name][0] = value
    with pytest.raises(ValueError, match=f"Draw 3 is not finite in '{name}'"):
        ensemble.add()
    same(ensemble(X), expected)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: network(7), r"'0.weight' is shaped \(7, 4\) in the draws, and \(5, 4\)"),
        (lambda: network()[:2], "the draws have no '3.weight', '3.bias'"),
        (lambda: network().append(nn.PReLU()), "the module has no '4.weight'"),
    ],
)
def test_draws_of_another_module_are_refused(other, message):
    ensemble, expected = collect(network())
    with pytest.raises(ValueError, match=message):
        ensemble.load_state_dict(collect(other())[0].state_dict())
    same(ensemble(X), expected)


def test_a_module_whose_layers_have_changed_is_refused():
    ensemble, _ = collect(net := network())
    net[3] = nn.Linear(5, 1)
    for use in (ensemble.add, lambda: ensemble(X), lambda: ensemble[0]):
        with pytest.raises(ValueError, match=r"'3.weight' is shaped \(2, 5\) in the draws"):
            use()


def test_other_mistakes_are_named():
    ensemble, _ = collect(net := network())
    for state in (net.state_dict(), {"draws": [{"0.weight": 1.0}]}, "draws.pt"):
        with pytest.raises(ValueError, match="not an Ensemble's state_dict"):
            ensemble.load_state_dict(state)
    with pytest.raises(ValueError, match=r"parametrize\.cached"), utils.parametrize.cached():
        ensemble(X)
    with pytest.raises(TypeError, match="Module, not a generator"):
        Ensemble(net.parameters())
    for scripted in (torch.jit.trace(net[0], X), nn.Sequential(torch.jit.script(net[0]))):
        with pytest.raises(TypeError, match="TorchScript"):
            Ensemble(scripted)
    with pytest.raises(TypeError, match="sharded"):
        Ensemble(type("FSDPModule", (nn.Module,), {})())
    with pytest.raises(ValueError, match="'weight' is lazy"):
        Ensemble(nn.LazyLinear(2)).add()
    with pytest.raises(ValueError, match="meta device"):
        Ensemble(nn.Linear(4, 2, device="meta")).add()


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (lambda self, x: torch.distributions.Normal(self.w, 1), TypeError, "returned a Normal"),
        (lambda self, x: x[: int(self.w)], ValueError, "draws 0 and 1 differ"),
        (lambda self, x: {int(self.w): x}, ValueError, "draws 0 and 1 differ"),
    ],
)
def test_outputs_that_cannot_be_stacked_are_refused(forward, error, message):
    ensemble = Ensemble(net := Calling(forward, w=nn.Parameter(torch.ones(()))))
    ensemble.add()
    net.w.data += 1
    ensemble.add()
    with pytest.raises(error, match=message):
        ensemble(X)


def test_what_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("sgmc._core.machine.allowance", lambda: 4e6)
    ensemble, _ = collect(net := nn.Linear(4, 50_000))
    with pytest.raises(ValueError, match="An ensemble of 4 draws would take 4 MB"):
        ensemble.add()
    calls = []
    net.register_forward_hook(lambda *_: calls.append(1))
    with pytest.raises(ValueError, match=r"outputs of 3 draws .* Predict in batches"):
        ensemble(X)
    assert len(calls) == 1
