extension ArraySlice<UInt8> {
    /// Editors and PowerShell put one before UTF-8 text.
    public var withoutByteOrderMark: Self { starts(with: [0xEF, 0xBB, 0xBF]) ? dropFirst(3) : self }
}
