import Codecs
import ProxyProtocol

/// RFC 6902, for `^P`. Work is charged to a budget, since a few `copy` steps could otherwise double a value for ever.
struct JSONPatch {
    private enum Edit {
        case add(JSON)
        case replace(JSON)
        case remove
    }

    private static let maxDepth = 128
    private static let misfit = ServerFault.unusable("a JSON Patch does not fit the previous value")
    private static let malformed = ServerFault.unusable("a JSON Patch is malformed")
    private static let tooLarge = ServerFault.unusable("a JSON Patch makes a value too large or too deep")

    private var budget: Int

    static func apply(_ patch: [UInt8], to previous: [UInt8], limit: Int) throws(ServerFault) -> [UInt8] {
        guard var document = parse(previous) else { throw misfit }
        guard let steps = parse(patch)?.array else { throw malformed }
        var patcher = JSONPatch(budget: limit)
        for step in steps { try patcher.apply(step, to: &document) }
        return document.bytes
    }

    private static func parse(_ text: [UInt8]) -> JSON? {
        try? JSONReader.parse(text, maxDepth: maxDepth, replacingLoneSurrogates: true)
    }

    private mutating func apply(_ step: JSON, to document: inout JSON) throws(ServerFault) {
        let path = try Self.pointer(step["path"])
        // Not `step["value"]`, which reads null as absent.
        let operand = step.object?.members.last { $0.key == "value" }?.value
        switch (step["op"]?.string, operand) {
        case ("add", let value?): try edit(&document, at: path[...], .add(try charged(value, depth: path.count)))
        case ("replace", let value?):
            try edit(&document, at: path[...], .replace(try charged(value, depth: path.count)))
        case ("remove", _): try edit(&document, at: path[...], .remove)
        case ("test", let value?):
            guard try isEqual(try find(path, in: document), value) else { throw Self.misfit }
        case ("copy", _), ("move", _):
            let source = try Self.pointer(step["from"])
            let value = try charged(try find(source, in: document), depth: path.count)
            if step["op"]?.string == "move" {
                if source == path { return }
                guard !path.starts(with: source) else { throw Self.misfit }
                try edit(&document, at: source[...], .remove)
            }
            try edit(&document, at: path[...], .add(value))
        default: throw Self.malformed
        }
    }

    private static func pointer(_ text: JSON?) throws(ServerFault) -> [ExactString] {
        guard let text = text?.string else { throw malformed }
        let parts = text.utf8.split(separator: UInt8(ascii: "/"), omittingEmptySubsequences: false)
        guard parts[0].isEmpty, parts.count <= maxDepth + 1 else { throw malformed }
        return parts.dropFirst().map { part in
            let unescaped = Array(part).replacing("~1".utf8, with: "/".utf8).replacing("~0".utf8, with: "~".utf8)
            return ExactString(String(decoding: unescaped, as: UTF8.self))
        }
    }

    private mutating func find(_ path: [ExactString], in document: JSON) throws(ServerFault) -> JSON {
        var value = document
        for key in path {
            if let object = value.object, let index = try position(of: key, in: object) {
                value = object.members[index].value
            } else if let array = value.array, let index = Self.index(key), index < array.count {
                value = array[index]
            } else {
                throw Self.misfit
            }
        }
        return value
    }

    /// Each container is taken out of its parent while it changes, so that it is not copied.
    private mutating func edit(_ value: inout JSON, at path: ArraySlice<ExactString>, _ change: Edit)
        throws(ServerFault)
    {
        guard let key = path.first else {
            switch change {
            case .add(let new), .replace(let new): value = new
            case .remove: throw Self.misfit
            }
            return
        }
        let isLast = path.count == 1
        if var object = value.object {
            value = .null
            switch (try position(of: key, in: object), change) {
            case (nil, .add(let new)) where isLast: object.members.append(.init(key: key.text, value: new))
            case (nil, _): throw Self.misfit
            case (let index?, .remove) where isLast: object.members.remove(at: index)
            case (let index?, _): try edit(&object.members[index].value, at: path.dropFirst(), change)
            }
            value = .object(object)
        } else if var array = value.array, let index = key == "-" ? array.count : Self.index(key) {
            value = .null
            if isLast, index < array.count { try charge((array.count - index) / 16) }
            switch change {
            case .add(let new) where isLast && index <= array.count: array.insert(new, at: index)
            case _ where index >= array.count: throw Self.misfit
            case .remove where isLast: array.remove(at: index)
            default: try edit(&array[index], at: path.dropFirst(), change)
            }
            value = .array(array)
        } else {
            throw Self.misfit
        }
    }

    private static func index(_ key: ExactString) -> Int? {
        Int(key.text).flatMap { $0 >= 0 && String($0) == key.text ? $0 : nil }
    }

    private mutating func position(of key: ExactString, in object: JSONObject) throws(ServerFault) -> Int? {
        try charge(object.members.count)
        return object.members.lastIndex { ExactString($0.key) == key }
    }

    /// Compares as JSON values: the order of members and the spelling of numbers do not count.
    private mutating func isEqual(_ left: JSON, _ right: JSON) throws(ServerFault) -> Bool {
        switch (left, right) {
        case (.number, .number): return left.double == right.double
        case (.array(let left), .array(let right)):
            guard left.count == right.count else { return false }
            for (one, other) in zip(left, right) where try !isEqual(one, other) { return false }
            return true
        case (.object(let left), .object(let right)):
            guard left.members.count == right.members.count else { return false }
            for member in right.members {
                guard let index = try position(of: ExactString(member.key), in: left),
                    try isEqual(left.members[index].value, member.value)
                else { return false }
            }
            return true
        default: return left == right
        }
    }

    /// Charges about the written size of a value that will sit `depth` levels down.
    @discardableResult private mutating func charged(_ value: JSON, depth: Int) throws(ServerFault) -> JSON {
        guard depth <= Self.maxDepth else { throw Self.tooLarge }
        try charge(4)
        switch value {
        case .null, .bool: break
        case .number(let text), .string(let text): try charge(text.utf8.count)
        case .array(let elements):
            for element in elements { try charged(element, depth: depth + 1) }
        case .object(let object):
            for member in object.members {
                try charge(member.key.utf8.count)
                try charged(member.value, depth: depth + 1)
            }
        }
        return value
    }

    private mutating func charge(_ cost: Int) throws(ServerFault) {
        budget -= cost
        guard budget >= 0 else { throw Self.tooLarge }
    }
}
