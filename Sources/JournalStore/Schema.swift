/// The tables of the journal. A change needs a higher version and a migration, since users keep these files.
enum Schema {
    static let version = 1
    /// "rtpj"
    static let applicationID = 0x7274_706A

    /// A batch's `serial`, `run`, `number`, `time` and `offset` are the place in its stream after it, and a segment's
    /// are the place before it. A stream without a name is being deleted.
    static let creation: StaticString = """
        CREATE TABLE streams (id INTEGER PRIMARY KEY, name TEXT, identity TEXT, run INTEGER, layout TEXT);
        CREATE TABLE batches (
            stream INTEGER, serial INTEGER, run INTEGER, number INTEGER, time INTEGER, offset INTEGER,
            count INTEGER, is_state INTEGER, checksum INTEGER, records BLOB, PRIMARY KEY (stream, serial));
        CREATE TABLE segments (
            stream INTEGER, serial INTEGER, run INTEGER, number INTEGER, time INTEGER, offset INTEGER,
            started INTEGER, epoch TEXT, source INTEGER, PRIMARY KEY (stream, serial)) WITHOUT ROWID;
        CREATE INDEX segments_by_position ON segments (stream, run, number);
        CREATE INDEX segments_by_time ON segments (stream, time);
        CREATE INDEX segments_by_source ON segments (stream, epoch, source);
        CREATE TABLE consumers (
            stream TEXT, name TEXT, uid INTEGER, cursor TEXT, start_time INTEGER, acked INTEGER,
            PRIMARY KEY (stream, name)) WITHOUT ROWID;
        CREATE TABLE sends (
            number INTEGER PRIMARY KEY, id TEXT, server TEXT, protocol TEXT, uid INTEGER, gids TEXT, epoch TEXT,
            client INTEGER, deadline INTEGER, accepted INTEGER, attempted INTEGER, finished INTEGER, outcome TEXT);
        CREATE INDEX sends_by_finish ON sends (finished) WHERE finished NOT NULL;
        CREATE TABLE send_requests (number INTEGER PRIMARY KEY, digest BLOB, request BLOB);
        PRAGMA application_id = 0x7274706A;
        PRAGMA user_version = 1;
        """
}
