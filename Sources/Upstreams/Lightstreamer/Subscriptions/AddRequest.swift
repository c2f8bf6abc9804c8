import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// A subscription as TLCP's `add` request states it.
struct AddRequest {
    /// About what a field of a row takes before it holds a long value.
    private static let bytesPerField = 48

    let table: TableRequest

    func form(id: Int, frequency: Frequency) -> Form {
        let adapter = table.options["dataAdapter"]?.string
        var form: Form = [
            "LS_op": "add", "LS_subId": String(id), "LS_mode": table.mode.rawValue, "LS_group": table.items.wireText,
            "LS_schema": table.fields.wireText,
        ]
        form.add("LS_data_adapter", adapter == TableKeys.defaultAdapter ? nil : adapter)
        form.add("LS_selector", table.options["selector"]?.string)
        guard table.mode != .raw else { return form }
        form.add("LS_snapshot", table.hasSnapshot ? "true" : nil)
        form.add("LS_requested_max_frequency", frequency == .unlimited ? nil : frequency.wireText)
        form.add(bufferSize: table.options["bufferSize"]?.string)
        return form
    }

    /// How many of the first items fit into a request of `size` bytes, whatever its id and frequency become.
    func itemsThatFit(in size: Int) -> Int {
        var bare = table
        if table.items.count != nil { bare.items = .list([]) }
        var room = size - AddRequest(table: bare).form(id: Int(Int32.max), frequency: .atMost(999_999_999.999_999)).size
        guard case .list(let names) = table.items else { return room >= 0 ? .max : 0 }
        return names.prefix { name in
            room -= Percent.encode(name.text).utf8.count + "%20".utf8.count
            return room >= 0
        }.count
    }

    /// Checks the server's SUBOK against what was asked for, and against the cache's limits.
    func problem(with shape: TableShape, limits common: CommonSettings) -> ProxyError? {
        let counts = "\(shape.itemCount) items and \(shape.fieldCount) fields"
        guard shape.itemCount == table.items.count ?? shape.itemCount, shape.fieldCount > 0,
            shape.fieldCount == table.fields.count ?? shape.fieldCount
        else {
            let text =
                "it confirmed \(counts), which is not what was listed; for names that it expands, use group or schema"
            return ServerFault.unusable(text).unusableLineError
        }
        let hasPositions = [shape.keyField, shape.commandField].allSatisfy {
            $0.map((0..<shape.fieldCount).contains) ?? false
        }
        guard table.mode == .command ? hasPositions : shape.keyField == nil else {
            return ServerFault.unusable("the places of key and command do not fit the mode").unusableLineError
        }
        guard shape.itemCount <= common.maxCacheEntries, shape.fieldCount <= SubscriptionTable.mostFields,
            shape.itemCount * shape.fieldCount * Self.bytesPerField <= common.maxCacheSize
        else {
            return ProxyError(.limit, "the subscription has \(counts), more than maxCacheEntries or maxCacheSize allow")
        }
        return nil
    }
}

extension TableRequest.Names {
    var list: [String]? { if case .list(let names) = self { names.map(\.text) } else { nil } }
    var count: Int? { if case .list(let names) = self { names.count } else { nil } }

    var wireText: String {
        switch self {
        case .list(let names): names.map(\.text).joined(separator: " ")
        case .expandedByServer(let name): name.text
        }
    }
}

extension Frequency {
    var wireText: String {
        switch self {
        case .atMost(let rate): Form.decimal(rate)
        case .unlimited: "unlimited"
        case .unfiltered, .unfilteredIfAllowed: "unfiltered"
        }
    }
}
