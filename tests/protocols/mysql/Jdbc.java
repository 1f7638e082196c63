import java.sql.*;

/** Connects by a URL, a user and a password, and prints what it sees. */
public class Jdbc {
    static void show(ResultSet rows) throws SQLException {
        while (rows.next()) {
            for (int i = 1; i <= rows.getMetaData().getColumnCount(); i++) System.out.print(rows.getString(i) + "|");
            System.out.println();
        }
    }

    public static void main(String[] words) throws Exception {
        try (Connection db = DriverManager.getConnection(words[0], words[1], words[2])) {
            show(db.prepareStatement("select * from samples").executeQuery());
            show(db.getMetaData().getTables(db.getCatalog(), null, "%", null));
            show(db.getMetaData().getPrimaryKeys(db.getCatalog(), null, "items"));
            db.setAutoCommit(false);
            PreparedStatement insert = db.prepareStatement("insert into scratch values (?, ?)");
            for (int i = 1; i <= 300; i++) {
                insert.setInt(1, -i);
                insert.setString(2, i % 2 == 0 ? null : "it's " + i);
                insert.addBatch();
            }
            System.out.println("batch of " + insert.executeBatch().length);
            show(db.createStatement().executeQuery("select * from scratch where id < 0 order by id limit 9"));
            try {
                db.createStatement().execute("insert into scratch values (-1, 'again')");
            } catch (SQLException error) {
                System.out.println(error.getSQLState() + " " + error.getErrorCode());
            }
            db.rollback();
        }
    }
}
