from support import conversation, run


def test_a_rebuild_gives_the_same_rows_and_calls_no_model(open_memory, model, url):
    memory = open_memory(model="m", chunk_tokens=600)
    session = memory.session("s")
    session.extend(conversation(40))
    session.end()
    memory.sync()
    assert session.summary().status == "model"
    assert "Noted:" in memory.summary("project").text
    calls = len(model.requests)
    run("verify", store=url)
    run("rebuild", store=url)
    memory.sync()
    assert len(model.requests) == calls > 5
