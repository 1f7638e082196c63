import java.sql.*;

/** Runs a task against each URL, and prints what it saw, ending each with a form feed. */
public class Jdbc {
    public static void main(String[] words) throws Exception {
        for (int i = 1; i < words.length; i++) {
            if (words[0].equals("tour")) tour(words[i]);
            else if (words[0].equals("repeat")) repeat(words[i]);
            else samples(words[i]);
            System.out.print("\f");
        }
    }

    static void print(ResultSet rows, int from) throws SQLException {
        while (rows.next()) {
            for (int i = from; i <= rows.getMetaData().getColumnCount(); i++) {
                Object value = rows.getObject(i);
                System.out.print((value instanceof byte[] ? java.util.Arrays.toString((byte[]) value) : value) + "|");
            }
            System.out.println();
        }
    }

    /** In text, and then in binary. */
    static void samples(String url) throws SQLException {
        for (String threshold : new String[] {"0", "-1"}) {
            try (Connection db = DriverManager.getConnection(url + "&prepareThreshold=" + threshold)) {
                print(db.prepareStatement("select * from samples").executeQuery(), 1);
            }
        }
    }

    /** Every tenth insert breaks a constraint, after which a transaction goes back to its savepoint. */
    static void repeat(String url) throws SQLException {
        try (Connection db = DriverManager.getConnection(url)) {
            PreparedStatement insert = db.prepareStatement("insert into visits values (?)");
            PreparedStatement read = db.prepareStatement("select name from customers where id = ?");
            for (int i = 0; i < 200; i++) {
                db.setAutoCommit(i < 100);
                read.setInt(1, 1);
                print(read.executeQuery(), 1);
                insert.setInt(1, i);
                insert.executeUpdate();
                if (i % 10 == 0) {
                    Savepoint before = i < 100 ? null : db.setSavepoint();
                    try {
                        insert.executeUpdate();
                    } catch (SQLException error) {
                        System.out.println(error.getSQLState());
                        if (before != null) db.rollback(before);
                    }
                }
                if (i >= 100 && i % 3 == 1) db.commit();
            }
        }
    }

    static void tour(String url) throws SQLException {
        samples(url);
        String settings = "&currentSchema=other,public&options=-c%20statement_timeout=77s&prepareThreshold=2";
        try (Connection db = DriverManager.getConnection(url + settings)) {
            for (String name : new String[] {"search_path", "extra_float_digits", "statement_timeout"}) {
                print(db.createStatement().executeQuery("show " + name), 1);
            }
            PreparedStatement echo = db.prepareStatement("select ?::int, ?::bytea, ?::float8, ?::text");
            for (int i = 0; i < 4; i++) {
                echo.setNull(1, Types.INTEGER);
                echo.setBytes(2, new byte[] {0, -1, (byte) i});
                echo.setDouble(3, i / 3.0);
                echo.setString(4, i % 2 == 0 ? null : "word");
                print(echo.executeQuery(), 1);
            }
            // The first column is the catalogue's name, which the driver may take from the URL.
            print(db.getMetaData().getTables(null, "public", "%", null), 2);
            print(db.getMetaData().getColumns(null, "public", "items", "%"), 2);
            print(db.getMetaData().getPrimaryKeys(null, "public", "items"), 2);

            db.setAutoCommit(false);
            PreparedStatement insert = db.prepareStatement("insert into scratch values (?, 'jdbc')");
            for (int i = 0; i < 300; i++) {
                insert.setInt(1, -i);
                insert.addBatch();
            }
            System.out.println("batch of " + insert.executeBatch().length);
            Statement paged = db.createStatement();
            paged.setFetchSize(7);
            print(paged.executeQuery("select id from scratch where body = 'jdbc' order by id limit 30"), 1);
            try {
                db.createStatement().execute("insert into scratch values (0, 'again')");
            } catch (SQLException error) {
                System.out.println(error.getSQLState() + " " + error.getMessage());
            }
            db.rollback();
        }
    }
}
