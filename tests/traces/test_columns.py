

@pytest.mark.parametrize(("title", "first"), [("", 0), ("is_fixed", 1)])
def test_groups_may_name_the_column_that_lies_beside_the_traces(title, first, tmp_path, rng):
    np.save(tmp_path / "traces.npy", rng.normal(size=(6, 20)))
    np.savetxt(tmp_path / "groups.csv", np.arange(6) % 2, fmt="%d", header=title, comments="")
    assert open_traces(tmp_path, groups="group").column("group").tolist() == [first, 1 - first] * 3
