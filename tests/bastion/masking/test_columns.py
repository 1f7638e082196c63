from bastion.masking.columns import TableColumn, judge


def kinds(table, *columns, masker=None):
    listed = [TableColumn(each) if isinstance(each, str) else each for each in columns]
    return {name: verdict.kind for name, verdict in judge(table, listed, masker).items()}


def test_a_bare_name_is_personal_only_among_people():
    assert kinds("customers", "id", "name") == {"name": "name"}
    assert kinds("t1", "name", "birth_date") == {"name": "name", "birth_date": "birthdate"}
    assert kinds("products", "name", "price") == {}


def test_a_flag_a_foreign_key_and_a_time_of_change_are_not_personal():
    columns = TableColumn("email", "boolean"), TableColumn("address", refers=True), TableColumn("password", "time")
    assert kinds("customers", *columns) == {}
