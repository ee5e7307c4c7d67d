from concurrent.futures import ThreadPoolExecutor

import pytest

from ponder import Agent, Approve, tool
from ponder.core.errors import ToolError
from ponder.core.messages import Call
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit


@pytest.fixture
def root(save):
    return save("n\n1\n", "exports/sales.csv").parent


async def test_a_file_that_turns_up_later_can_be_loaded_and_joined(root, save):
    toolkit = CSVToolkit(data="n,name\n2,Ada", root=root)
    prompt = await toolkit.prepare()
    save("n;x\n2;b\n", "exports/2024/sales.csv")

    assert toolkit.tools[-1].name == "csv_load"
    assert toolkit.info().files == ["sales.csv", "2024/sales.csv"]
    assert 'Table "2024/sales", 1 rows' in toolkit.load("2024/sales.csv").for_model()
    assert toolkit.query('FROM data JOIN "2024/sales" USING (n)').rows == [[2, "Ada", "b"]]
    assert await toolkit.prepare() == prompt


def test_a_new_toolkit_finds_a_table_without_loading_it_again(root):
    [table] = CSVToolkit(root=root).load("sales.csv").tables
    shadowed = f"WITH {table.name} AS (FROM {table.name}) FROM {table.name}"
    assert CSVToolkit(root=root).query(shadowed).rows == [[1]]
    assert CSVToolkit(root=root).aggregate("sum", "n", table=table.name).rows == [[1]]


async def test_a_paused_run_resumes_with_a_toolkit_that_has_loaded_nothing(root):
    @tool(approval=True)
    def confirm() -> str:
        """Ask before going on."""
        return "confirmed"

    calls = [("csv_load", {"path": "sales.csv"}), ("confirm", {})]
    calls += [("csv_query", {"query": "SELECT sum(n) FROM sales"})]
    model = ScriptedModel([*(Call(name=n, arguments=a) for n, a in calls), "done"])
    agent = Agent(model, tools=[CSVToolkit(root=root), confirm])
    paused = await agent.run("Add up the sales.")

    answers = {pause.id: Approve() for pause in paused.pauses}
    outcome = await agent.resume(paused.run_id, answers, tools=[CSVToolkit(root=root), confirm])

    assert (paused.status, outcome.status) == ("paused", "ok")
    assert outcome.results("csv_query")[0].rows == [[1]]


def test_a_path_may_start_at_the_working_directory_or_be_absolute(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    toolkit = CSVToolkit(root="exports/")
    for path in ("exports/sales.csv", str(root / "sales.csv"), "./sales.csv"):
        assert toolkit.load(path).tables[0].name == "sales"
    with pytest.raises(ToolError, match="table is sales"):
        toolkit.query("FROM './sales.csv'")


def test_a_file_that_changes_is_read_again(root, save):
    toolkit = CSVToolkit(root=root, decimal=",")
    assert toolkit.query("FROM sales").rows == [[1]]
    save("n\n1.000\n", "exports/sales.csv")
    assert toolkit.query("FROM 'sales.csv'").rows == toolkit.query("FROM sales").rows == [[1000]]


def test_a_loaded_file_never_takes_another_table_s_name(root, save):
    toolkit = CSVToolkit(save("n\n5\n", "sales.csv"), root=root)
    assert toolkit.load("sales.csv").tables[0].name == "sales.csv"
    assert toolkit.query('FROM sales, "sales.csv"').rows == [[5, 1]]
    save("n\n2\n", "exports/sales.tsv")
    with pytest.raises(ToolError, match=r"sales\.csv or sales\.tsv"):
        CSVToolkit(root=root).query("FROM sales")


@pytest.mark.parametrize(
    "path", ["../outside.csv", "{outside}", "link.csv", "up/outside.csv", ".hidden.csv", "a\0b", ""]
)
def test_nothing_outside_the_root_can_be_loaded(root, save, path):
    outside = save("n\n9\n", "outside.csv")
    save("n\n9\n", "exports/.hidden.csv")
    (root / "link.csv").symlink_to(outside)
    (root / "up").symlink_to(root.parent)
    toolkit, path = CSVToolkit(root=root), path.format(outside=outside)
    with pytest.raises(ToolError, match=r"Files: sales\.csv\.$"):
        toolkit.load(path)
    with pytest.raises(ToolError):
        toolkit.query(f"FROM '{path}'")


def test_a_broken_file_is_the_model_s_error_not_the_programmer_s(root, save):
    save("a,b\n1,2,3\n", "exports/bad.csv")
    with pytest.raises(ToolError, match=r"bad\.csv: line 2"):
        CSVToolkit(root=root).load("bad.csv")


def test_loads_and_queries_run_side_by_side(root, save):
    for i in range(6):
        save(f"n\n{i}\n", f"exports/t{i}.csv")
    toolkit = CSVToolkit(root=root)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: toolkit.query(f"FROM t{i % 6}, sales").rows, range(24))
    assert list(results) == [[[i % 6, 1]] for i in range(24)]
