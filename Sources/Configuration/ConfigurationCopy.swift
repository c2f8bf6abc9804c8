/// What a good configuration was read from, so that it can be read again when the files have changed.
/// It passes from one version of the daemon to the next, so a new member must be optional.
public struct ConfigurationCopy: Codable {
    var text: String
    /// Relative paths in the text start there.
    var folder: String
    /// The content of each secret file, by the name that the text gives it.
    var secrets: [String: String] = [:]
}
